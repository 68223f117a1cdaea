"""The pieces that a reply is worded in. A terminal and a browser each draw them in their way."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from ..events.questions import Difference

T = TypeVar("T")


class State(str):
    """A status, such as `running` or `failed`."""


class Term(str):
    """A record's kind or type, such as `mode_changed`. A terminal keeps it as `--type` takes it."""


class Diff(str):
    """A unified diff."""


class Reason(NamedTuple):
    """The reason that someone gave for a decision, if any."""

    text: str | None


class Link(NamedTuple):
    """The name of something that has a screen in the console."""

    kind: str  # such as loop or override
    name: str
    version: int | None = None
    text: str | None = None  # shown in place of the name


# A mapping is a loop's labels, None is an empty cell, and a list is cells joined into a phrase.
Cell = str | int | datetime | Reason | Link | Mapping[str, str] | list["Cell"] | None
Columns = Mapping[str, Callable[[T], Cell]]


class Caution(NamedTuple):
    """A warning, which every interface must show."""

    text: Cell


class Changes(NamedTuple):
    differences: Sequence[Difference]


class Table(NamedTuple):
    header: Sequence[str]  # empty for rows of a name and a value
    rows: Sequence[Sequence[Cell]]


Paragraph = Cell | Caution | Changes | Table
Said = Iterator[Paragraph]


def table(columns: Columns[T], items: Iterable[T]) -> Table:
    return Table([*columns], [[cell(item) for cell in columns.values()] for item in items])
