"""Reads an export: one record's stored bytes a line."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

from ..events.record import Record
from .checkpoint import Checkpoint, VerificationError
from .verification import Verifier


def export_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each record's line number and bytes. Blank lines and CRLF line ends are passed over."""
    for number, line in enumerate(lines, 1):
        if number == 1 and b"\0" in line:
            message = "an export must be UTF-8, or that in a file named .gz; this is neither"
            raise VerificationError("bad_request", message)
        if stored := line.removeprefix(BOM_UTF8).strip():
            yield number, stored


def empty_export() -> VerificationError:
    message = "it has no records; did the export fail? If there were none, use force"
    return VerificationError("empty_export", message)


def verified(lines: Iterable[bytes], verifier: Verifier, force: bool) -> Iterator[Record[Any]]:
    """Yields the records. A failed export leaves none, so that needs a checkpoint or `force`."""
    for number, stored in export_lines(lines):
        yield verifier.add(number, stored)
    if not (verifier.records or verifier.checkpoint or force):
        raise empty_export()
    verifier.finish()


def replay(
    lines: Iterable[bytes], checkpoint: Checkpoint | None = None, *, force: bool = False
) -> Iterator[Record[Any]]:
    """The records of an export opened in binary mode. Raises VerificationError at a fault."""
    return verified(lines, Verifier(checkpoint, unit="line"), force)
