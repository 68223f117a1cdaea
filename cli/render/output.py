"""Printing. Users' text passes through `safe`, and never through Rich's markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
from rich.cells import cell_len

from ...events.errors import LoopsteerError
from ...projections.history import Difference

# Control characters, line and paragraph separators, direction marks, and stray bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str, keep: str = "") -> str:
    """Spells out whatever a terminal would obey, but for the characters in `keep`."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def say(*lines: str) -> None:
    for line in lines:
        print(safe(line))
    sys.stdout.flush()


def say_text(text: str, indent: str = "") -> None:
    """Text of several lines, such as a diff."""
    say(*(indent + line.expandtabs(4) for line in text.splitlines()))


def warn(line: str) -> None:
    print(f"loopsteer: {safe(line)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Aligned columns that cut nothing off, and stay quick at 100,000 rows."""
    cells = [[safe(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        indent
        + "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, the columns that do not fit go under their row, each with its name."""
    if not sys.stdout.isatty():
        say(*table([header, *rows]))
        return
    from rich.console import Console

    console, rows = Console(), [*rows]
    for fit in range(len(header), 0, -1):
        title, *lines = table(row[:fit] for row in (header, *rows))
        if max(map(cell_len, (title, *lines))) <= console.width:
            break
    console.out(title, style="bold", highlight=False)
    for line, row in zip(lines, rows, strict=True):
        say(line)
        rest = zip(header[fit:], row[fit:], strict=True)
        if more := [f"{name.lower()}: {cell}" for name, cell in rest if cell not in ("", "-")]:
            console.out(safe("  " + "   ".join(more)), style="dim", highlight=False)


def print_failures(verb: str, failed: Mapping[str, LoopsteerError]) -> None:
    if failed:
        say(f"Could not {verb} {counted(len(failed), 'loop')}:")
        say(*table(((loop, e.kind, e.message) for loop, e in sorted(failed.items())), "  "))


def shown(value: str | None) -> str:
    return "-" if value is None else value or '""'


def arrow(difference: Difference) -> str:
    if difference.before is None:
        return shown(difference.after)
    return f"{shown(difference.before)} → {shown(difference.after)}"


def print_differences(differences: Iterable[Difference]) -> None:
    say(*table(((difference.field, arrow(difference)) for difference in differences), "  "))


def when(moment: datetime, timespec: str = "seconds") -> str:
    return moment.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. Tell it what is done, and the total."""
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


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unpriced"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${max(cost, 0.0001):.4f}"
