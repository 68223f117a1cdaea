"""The commands that copy the journal out, prove it whole, and put it back."""

import csv
import gzip
import io
import sys
import zlib
from collections.abc import AsyncIterator, Iterator
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ...client import ChangeError, Entry, Steer
from ...events import limits
from ...events.errors import at_place
from ...events.queries import GetJournal, GetTurnJournal
from ...events.record import encode
from ...events.replies import JournalEntry, JournalPage
from ...projections import Checkpoint, VerificationError, Verifier
from ...projections.export import export_lines, verified
from ...transport.link import Link
from ..arguments import Force, MaxBytes, StreamReplicas, bytes_of
from ..invocation import FAILED, Invocation, WrongUsage
from ..render.output import counted, print_json, progress, say, warn, when
from ..render.spreadsheet import CHANGE_COLUMNS, TURN_COLUMNS, Sheet

CheckpointFile = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="FILE", help="Also prove it against this checkpoint."),
]


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


async def export(
    cli: Invocation,
    turns: Annotated[bool, typer.Option("--turns", help="The turn records instead.")] = False,
    format: Annotated[
        Format, typer.Option(help="csv is a flat change log for a spreadsheet.")
    ] = Format.jsonl,
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Write what is left of a journal that lost records.")
    ] = False,
) -> None:
    """Write every record's stored bytes to standard output, one a line, in journal order."""
    out, corrupt = sys.stdout.buffer, 0
    async with cli.connect() as steer:
        # The byte order mark is what makes Excel read UTF-8.
        text = io.TextIOWrapper(out, encoding="utf-8-sig", newline="", write_through=True)
        rows, sheet = csv.writer(text), Sheet()
        if format is Format.csv:
            rows.writerow(TURN_COLUMNS if turns else CHANGE_COLUMNS)
        try:
            async for entry in _entries(steer, "Exporting", turns, salvage):
                try:
                    if format is Format.csv:
                        rows.writerow(sheet.row(entry))
                    elif entry.record:  # reading it raises if it is corrupt
                        out.write(entry.stored + b"\n")
                except ChangeError as error:
                    corrupt += 1
                    warn(f"{error} [{error.kind}]")
                    if format is Format.jsonl:
                        stand_in = JournalEntry(
                            position=entry.position, aggregate=entry.aggregate, corrupt=entry.stored
                        )
                        out.write(encode(stand_in) + b"\n")
        finally:
            text.detach()
    if corrupt:
        raise typer.Exit(FAILED)


async def checkpoint(cli: Invocation) -> None:
    """Verify the journal, and print its record count and digest, to keep somewhere else."""
    verifier = Verifier()
    async with cli.connect() as steer:
        await verify_live(steer, verifier)
    print_json(verifier.finish())


async def verify(
    cli: Invocation,
    file: Annotated[
        Path | None,
        typer.Argument(help="An export, which may be a .gz. Default: the live journal."),
    ] = None,
    checkpoint: CheckpointFile = None,
    force: Force = False,
) -> None:
    """Check every version and hash chain, and say what that proves."""
    known = _read_checkpoint(checkpoint)
    verifier = Verifier(known, unit="line" if file else "position")
    if file:
        _verify_file(file, verifier, force)
    else:
        async with cli.connect() as steer:
            await verify_live(steer, verifier)
    verifier.finish()
    covered = known.records if known else 0
    if cli.json:
        counts = {"records": verifier.records, "aggregates": verifier.aggregates}
        print_json({"ok": True, **counts, "checkpointed": covered})
        return
    if not verifier.records:
        say("There are no records, so there is nothing to prove.")
        return
    total = f"{counted(verifier.records, 'record')} of {counted(verifier.aggregates, 'aggregate')}"
    say(f"Proved: in {total}, no version is missing and every hash chain holds.")
    unseen = "a changed last record, a cut tail, or an aggregate removed or rewritten whole"
    if known is None:
        say(f"Not proved: a chain cannot show {unseen}. Pass --checkpoint for that.")
        return
    say(
        f"Proved: the first {covered:,} are, byte for byte, "
        f"those of the checkpoint of {when(known.taken_at)}."
    )
    if verifier.records > covered:
        say(f"Not proved: among the {verifier.records - covered:,} since then, {unseen}.")


async def restore(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(help="An export.", show_default=False)],
    checkpoint: CheckpointFile = None,
    force: Force = False,
    stream_replicas: StreamReplicas = 1,
    max_bytes: MaxBytes = None,
) -> None:
    """Fill an empty or damaged journal from an export. Stop the service, and use its login."""
    from ...services.admin.restore import restore as fill

    verifier = Verifier(_read_checkpoint(checkpoint), unit="line")
    _verify_file(file, verifier, force)
    total = verifier.finish().records
    if not file.is_file():
        raise WrongUsage(f"{file} is read twice, so it must be a file and not a pipe")
    async with Link.open(cli.endpoint) as link:
        added = await fill(
            link,
            cli.subjects,
            stream_replicas,
            bytes_of(max_bytes),
            lambda: islice((stored for _, stored in export_lines(_lines(file))), total),
        )
    if cli.json:
        print_json({"ok": True, "records": total, "added": added})
    else:
        say(f"The journal holds the export's {counted(total, 'record')}; {added:,} were added now.")


async def verify_live(steer: Steer, verifier: Verifier) -> None:
    async for entry in _entries(steer, "Verifying"):
        if entry.position != verifier.records + 1:
            message = f"position {verifier.records + 1} is missing from the journal"
            raise VerificationError("journal_corrupt", message, position=verifier.records + 1)
        verifier.add(entry.position, entry.stored, entry.aggregate)


async def _entries(
    steer: Steer, doing: str, turns: bool = False, salvage: bool = False
) -> AsyncIterator[Entry]:
    first = (GetTurnJournal if turns else GetJournal)(limit=1, salvage=salvage)
    head = (await steer.query(first, JournalPage)).head
    with progress(doing) as advance:
        async for entry in steer.journal(turns=turns, salvage=salvage):
            yield entry
            if entry.position % 512 == 0:
                advance(entry.position, head)


def _lines(file: Path) -> Iterator[bytes]:
    size = file.stat().st_size // limits.KIB
    with file.open("rb") as raw, progress("Reading (KiB)") as advance:
        export = gzip.GzipFile(fileobj=raw) if file.suffix.lower() == ".gz" else raw
        try:
            # No record is longer, so a file with no line ends is refused without being held whole.
            for number, line in enumerate(iter(partial(export.readline, limits.MESSAGE), b"")):
                yield line
                if size and number % 512 == 0:
                    advance(raw.tell() // limits.KIB, size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ChangeError("bad_request", f"this is no whole gzip file: {error}") from None


def _verify_file(file: Path, verifier: Verifier, force: bool) -> None:
    with at_place(str(file)):
        for _ in verified(_lines(file), verifier, force):
            pass


def _read_checkpoint(file: Path | None) -> Checkpoint | None:
    if file is None:
        return None
    try:
        with file.open(encoding="utf-8-sig") as text:
            return msgspec.json.decode(text.read(limits.REQUEST), type=Checkpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"{file} is no checkpoint in UTF-8, as `loopsteer checkpoint` writes one: {error}"
        raise ChangeError("bad_request", message) from None
