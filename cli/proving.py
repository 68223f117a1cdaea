"""Feeds exports, checkpoints and the live streams to the verifiers."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..client import ChangeError, Entry, Steer
from ..client.inspecting import verify_journal, verify_turns
from ..events import limits
from ..events.errors import at_place
from ..events.queries import GetJournal, GetTurnJournal
from ..events.replies import JournalPage
from ..projections import Checkpoint, TurnVerifier, Verifier
from ..projections.checkpoint import TurnsCheckpoint, VerificationError
from ..projections.export import empty_export, export_lines, verified
from .terminal import progress

_STORED_WITHIN = 1.0  # seconds from the time in a turn record until the record is stored


async def take_checkpoint(steer: Steer) -> Checkpoint:
    """Verifies both streams, the turns first, so that it covers every record that they pin."""
    ask = partial(steer.query, GetTurnJournal(limit=1), JournalPage)
    if (await ask()).head:
        await asyncio.sleep(_STORED_WITHIN)
    page = await ask()
    assert page.time is not None
    kept = page.head - page.entries[0].position + 1 if page.entries else 0
    turns = await verify_turns(entries(steer, turns=True), TurnVerifier(expecting=kept), page.head)
    taken = await verify_journal(entries(steer), Verifier(pins=turns.pins))
    as_of = page.time - timedelta(seconds=_STORED_WITHIN)
    covered = TurnsCheckpoint(segments=(*turns.segments,), as_of=as_of, retention=page.retention)
    return replace(taken, turns=covered)


async def entries(
    steer: Steer, turns: bool = False, salvage: bool = False, doing: str = "Verifying"
) -> AsyncIterator[Entry]:
    """Yields the journal's records, or the turns', and shows a progress bar."""
    first = (GetTurnJournal if turns else GetJournal)(limit=1, salvage=salvage)
    head = (await steer.query(first, JournalPage)).head
    taken = count()
    with progress(doing + " turns" * turns) as advance:
        async for entry in steer.journal(turns=turns, salvage=salvage):
            yield entry
            if next(taken) % 512 == 0:
                advance(entry.position, head)


def verify_files(
    file: Path, turns: Path | None, checkpoint: Checkpoint | None, force: bool
) -> tuple[Verifier, TurnVerifier | None]:
    try:
        of_turns = verify_turns_file(turns, checkpoint, force) if turns else None
    except VerificationError:
        if checkpoint:  # only the journal can show that it is another journal's
            _verify_file(file, checkpoint, None, force)
        raise
    return _verify_file(file, checkpoint, of_turns, force), of_turns


def _verify_file(
    file: Path, checkpoint: Checkpoint | None, turns: TurnVerifier | None, force: bool
) -> Verifier:
    verifier = Verifier(checkpoint, unit="line", pins=turns.pins if turns else None)
    with at_place(str(file)):
        for _ in verified(lines_of(file), verifier, force):
            pass
    return verifier


def verify_turns_file(file: Path, checkpoint: Checkpoint | None, force: bool) -> TurnVerifier:
    verifier = TurnVerifier(checkpoint.turns if checkpoint else None, unit="line")
    with at_place(str(file)):
        for number, stored in export_lines(lines_of(file)):
            verifier.add(number, stored)
        if not (verifier.records or verifier.checkpoint or force):
            raise empty_export()
        verifier.finish()
    return verifier


def records_of(file: Path, total: int) -> Iterator[bytes]:
    """Yields the `total` records that were verified, even if the file has grown since."""
    return islice((stored for _, stored in export_lines(lines_of(file))), total)


def read_checkpoint(file: Path | None) -> Checkpoint | None:
    if file is None:
        return None
    try:
        with file.open(encoding="utf-8-sig") as text:
            return msgspec.json.decode(text.read(limits.MESSAGE), type=Checkpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"{file} is no checkpoint in UTF-8, as `loopsteer checkpoint` writes one: {error}"
        raise ChangeError("bad_request", message) from None


def lines_of(file: Path) -> Iterator[bytes]:
    size = file.stat().st_size // limits.KIB
    with file.open("rb") as raw, progress("Reading (KiB)") as advance:
        export = gzip.GzipFile(fileobj=raw) if file.suffix.lower() == ".gz" else raw
        try:
            # Limit each read to the longest record, or a file with no line ends would fill memory.
            for number, line in enumerate(iter(partial(export.readline, limits.MESSAGE), b"")):
                yield line
                if size and number % 512 == 0:
                    advance(raw.tell() // limits.KIB, size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ChangeError("bad_request", f"this is no whole gzip file: {error}") from None
