"""Reads an export: one record's stored bytes a line."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

from ..events.record import Record
from .verification import Checkpoint, Verifier


def export_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each record's line number and bytes. Blank lines and CRLF line ends are passed over."""
    for number, line in enumerate(lines, 1):
        if stored := line.removeprefix(BOM_UTF8).strip():
            yield number, stored


def replay(lines: Iterable[bytes], checkpoint: Checkpoint | None = None) -> Iterator[Record[Any]]:
    """The records of an export opened in binary mode. Raises VerificationError at a fault."""
    verifier = Verifier(checkpoint, unit="line")
    for number, stored in export_lines(lines):
        yield verifier.add(number, stored)
    verifier.finish()
