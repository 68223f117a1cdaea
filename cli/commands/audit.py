"""The commands that copy the journal out, prove it whole, and put it back."""

import sys
from contextlib import nullcontext
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ...client import ChangeError
from ...events.record import encode
from ...events.replies import JournalEntry
from ...projections import TurnVerifier, Verifier
from ...transport.link import Link
from ..arguments import Force, MaxBytes, StreamReplicas, bytes_of
from ..invocation import FAILED, Invocation, WrongUsage
from ..proving import (
    entries,
    read_checkpoint,
    records_of,
    take_checkpoint,
    verify_file,
    verify_live,
    verify_live_turns,
    verify_turns_file,
)
from ..render.output import counted, print_json, say, warn
from ..render.proof import print_proof
from ..render.spreadsheet import CHANGE_COLUMNS, TURN_COLUMNS, Sheet, csv_sheet

CheckpointFile = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="FILE", help="Also prove it against this checkpoint."),
]
TurnsFile = Annotated[
    Path | None, typer.Option("--turns", metavar="FILE", help="What `export --turns` wrote.")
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
        columns, sheet = TURN_COLUMNS if turns else CHANGE_COLUMNS, Sheet()
        with csv_sheet(columns) if format is Format.csv else nullcontext() as rows:
            async for entry in entries(steer, "Exporting", turns, salvage):
                try:
                    if rows:
                        if sheet.wants(entry):
                            rows.writerow(sheet.row(entry))
                    elif entry.record:  # reading it raises if it is corrupt
                        out.write(entry.stored + b"\n")
                except ChangeError as error:
                    corrupt += 1
                    warn(f"{error} [{error.kind}]")
                    if not rows:
                        stand_in = JournalEntry(
                            position=entry.position, aggregate=entry.aggregate, corrupt=entry.stored
                        )
                        out.write(encode(stand_in) + b"\n")
    if corrupt:
        raise typer.Exit(FAILED)


async def checkpoint(cli: Invocation) -> None:
    """Verify the journal and the turns, and print their digests, to keep somewhere else."""
    async with cli.connect() as steer:
        print_json(await take_checkpoint(steer))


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
    known = read_checkpoint(checkpoint)
    of_turns = verify_turns_file(turns, known, force) if turns else None
    if file:
        verifier = verify_file(file, known, of_turns, force)
    else:
        async with cli.connect() as steer:
            if known and known.turns and not of_turns:
                of_turns = await verify_live_turns(steer, TurnVerifier(known.turns))
            verifier = Verifier(known, pins=of_turns.pins if of_turns else None)
            await verify_live(steer, verifier)
            verifier.finish()
    print_proof(cli.json, verifier, of_turns)


async def restore(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(help="An export.", show_default=False)],
    turns: TurnsFile = None,
    checkpoint: CheckpointFile = None,
    force: Force = False,
    stream_replicas: StreamReplicas = 1,
    max_bytes: MaxBytes = None,
) -> None:
    """Fill an empty or damaged journal from an export. Stop the service, and use its login."""
    from ...services.admin.restore import restore as fill

    known = read_checkpoint(checkpoint)
    of_turns = verify_turns_file(turns, known, force) if turns else None
    total = verify_file(file, known, of_turns, force).records
    for path in filter(None, [file, turns]):
        if not path.is_file():
            raise WrongUsage(f"{path} is read twice, so it must be a file and not a pipe")
    async with Link.open(cli.endpoint) as link:
        added, turns_added = await fill(
            link,
            cli.subjects,
            stream_replicas,
            bytes_of(max_bytes),
            partial(records_of, file, total),
            partial(records_of, turns, of_turns.records) if turns and of_turns else None,
        )
    if cli.json:
        counts = {"turns": {"records": of_turns.records, "added": turns_added}} if of_turns else {}
        print_json({"ok": True, "records": total, "added": added, **counts})
        return
    say(f"The journal holds the export's {counted(total, 'record')}; {added:,} were added now.")
    if of_turns:
        say(f"The turns stream holds its {of_turns.records:,}; {turns_added:,} were added now.")
