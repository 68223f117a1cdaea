"""The commands that copy the journal out, prove it whole, and put it back."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ...client import ChangeError
from ...client.inspecting import stand_in, verify_journal, verify_live
from ...events.errors import counted
from ...projections import Verifier
from ...transport.link import Link
from ...wording import spreadsheet
from ...wording.proof import proof
from .. import proving
from ..arguments import Force, MaxBytes, StreamReplicas, bytes_of
from ..invocation import FAILED, Invocation, WrongUsage
from ..terminal import print_json, warn_of

CheckpointFile = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="FILE", help="Also prove it against this checkpoint."),
]
TurnsFile = Annotated[
    Path | None, typer.Option("--turns", metavar="FILE", help="What `export --turns` wrote.")
]


async def export(
    cli: Invocation,
    turns: Annotated[bool, "The turn records instead."] = False,
    format: Annotated[
        Literal["jsonl", "csv"], "csv is a flat change log for a spreadsheet."
    ] = "jsonl",
    salvage: Annotated[bool, "Write what is left of a journal that lost records."] = False,
) -> None:
    """Write every record's stored bytes to standard output, one a line, in journal order."""
    out, sheet, is_whole = sys.stdout.buffer, spreadsheet.Export(turns), True
    async with cli.connect() as steer:
        if format == "csv":
            out.write(spreadsheet.header(sheet.columns))
        async for entry in proving.entries(steer, turns, salvage, "Exporting"):
            try:
                record = entry.record  # raises if the record is corrupt
                line = (
                    sheet.row(entry.position, record) if format == "csv" else entry.stored + b"\n"
                )
            except ChangeError as error:
                warn_of(error)
                line, is_whole = b"" if format == "csv" else stand_in(entry) + b"\n", False
            out.write(line)
    if not is_whole:
        raise typer.Exit(FAILED)


async def checkpoint(cli: Invocation) -> None:
    """Verify the journal and the turns, and print their digests, to keep somewhere else."""
    async with cli.connect() as steer:
        print_json(await proving.take_checkpoint(steer))


async def verify(
    cli: Invocation,
    file: Annotated[
        Path | None,
        typer.Argument(help="An export, which may be a .gz. Default: the live journal."),
    ] = None,
    turns: TurnsFile = None,
    checkpoint: CheckpointFile = None,
    force: Force = False,
) -> None:
    """Check every version and hash chain, and say what that proves."""
    known = proving.read_checkpoint(checkpoint)
    if file:
        verifier, of_turns = proving.verify_files(file, turns, known, force)
    else:
        of_turns = proving.verify_turns_file(turns, known, force) if turns else None
        async with cli.connect() as steer:
            if known and known.turns and not of_turns:
                verifier, of_turns = await verify_live(partial(proving.entries, steer), known)
            else:
                verifier = Verifier(known, pins=of_turns.pins if of_turns else None)
                await verify_journal(proving.entries(steer), verifier)
    counts: dict[str, Any] = {"records": verifier.records, "aggregates": verifier.aggregates}
    counts["checkpointed"] = known.records if known else 0
    if of_turns:
        counts["turns"] = {
            "records": of_turns.records,
            "checkpointed": of_turns.proved,
            "expired": of_turns.expired,
            "unpinned": len(of_turns.unpinned),
        }
    cli.answer(counts, *proof(verifier, of_turns))


async def restore(
    cli: Invocation,
    file: Annotated[Path, "An export."],
    turns: TurnsFile = None,
    checkpoint: CheckpointFile = None,
    force: Force = False,
    stream_replicas: StreamReplicas = 1,
    max_bytes: MaxBytes = None,
) -> None:
    """Fill an empty or damaged journal from an export. Stop the service, and use its login."""
    from ...services.admin.restore import restore as fill

    known = proving.read_checkpoint(checkpoint)
    verifier, of_turns = proving.verify_files(file, turns, known, force)
    total = verifier.records
    for path in filter(None, [file, turns]):
        if not path.is_file():
            raise WrongUsage(f"{path} is read twice, so it must be a file and not a pipe")
    async with Link.open(cli.endpoint) as link:
        added, turns_added = await fill(
            link,
            cli.subjects,
            stream_replicas,
            bytes_of(max_bytes),
            partial(proving.records_of, file, total),
            partial(proving.records_of, turns, of_turns.records) if turns and of_turns else None,
        )
    counts = {"turns": {"records": of_turns.records, "added": turns_added}} if of_turns else {}
    said = f"The journal holds the export's {counted(total, 'record')}; {added:,} were added now."
    cli.answer({"records": total, "added": added, **counts}, said)
    if of_turns:
        cli.say(f"The turns stream holds its {of_turns.records:,}; {turns_added:,} were added now.")
