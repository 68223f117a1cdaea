"""Lays out what `wording` says on a terminal. All text passes through `safe`, and no markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from rich import get_console
from rich.cells import cell_len

from ..events.errors import LoopsteerError, Problem
from ..wording.layout import Caution, Changes, Diff, Paragraph, Table
from ..wording.values import plain, safe, sides


def say(*paragraphs: Paragraph) -> None:
    for paragraph in paragraphs:
        match paragraph:
            case Table(header, rows):
                texts = [[*map(plain, row)] for row in rows]
                _print_table([name.upper() for name in header], texts)
            case Changes(differences):
                _print(_aligned((f"  {d.field}", " → ".join(sides(d))) for d in differences))
            case Diff():
                _print(line.expandtabs(4) for line in paragraph.splitlines())
            case Caution(text):
                _print([plain(text)])
            case _:
                _print([plain(paragraph)])
    sys.stdout.flush()


def warn(line: str) -> None:
    print(f"loopsteer: {safe(line)}", file=sys.stderr, flush=True)


def warn_of(error: LoopsteerError | Problem) -> None:
    warn(f"{error.message} [{error.kind}]")


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def clear_screen() -> None:
    if sys.stdout.isatty():
        get_console().clear()


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(safe(line))


def _aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Pads cells into columns. Unlike Rich's table, this stays quick at 100,000 rows."""
    cells = [[*map(safe, row)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """On a terminal, the columns that do not fit go under their row, each with its name."""
    if not (header and sys.stdout.isatty()):
        _print(_aligned([header, *rows] if header else rows))
        return
    console = get_console()
    for fit in range(len(header), 0, -1):
        title, *lines = _aligned(row[:fit] for row in (header, *rows))
        if max(map(cell_len, (title, *lines))) <= console.width:
            break
    console.out(title, style="bold", highlight=False)
    for line, row in zip(lines, rows, strict=True):
        print(line)
        rest = zip(header[fit:], row[fit:], strict=True)
        if more := [f"{name.lower()}: {cell}" for name, cell in rest if cell not in ("", "-")]:
            console.out(safe("  " + "   ".join(more)), style="dim", highlight=False)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Shows a bar on standard error, if that is a terminal. Yields `advance(done, total)`."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
