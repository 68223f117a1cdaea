"""Reads that take several requests, and that the command line and the console share."""

from collections import Counter
from collections.abc import AsyncIterable, Callable

from msgspec.structs import asdict, replace

from ..events.definition import BoundDefinition
from ..events.errors import ChangeError
from ..events.loop import Handle
from ..events.override import OverrideReport
from ..events.queries import ListTurns
from ..events.record import encode
from ..events.replies import JournalEntry, TurnsPage
from ..events.rollout import DefinitionReport, RolloutReport
from ..projections import TurnVerifier, Verifier
from ..projections.checkpoint import Checkpoint, VerificationError, corrupt
from .records.reading import Entry
from .steer import Steer


async def open_turns(steer: Steer, loop: str) -> tuple[Counter[Handle], tuple[str, ...]]:
    """Returns how many open turns run on each Handle, and the ids of the lapsed turns."""
    turns = [turn async for turn in steer.turns(loop, open=True)]
    pinned = {v: await steer.handle(loop, at_version=v or 1) for v in {t.version for t in turns}}
    running = Counter(
        replace(pinned[0], version=0, **asdict(turn.setting))
        if turn.setting
        else turn.runs_on(pinned[turn.version])
        for turn in sorted(turns, key=lambda turn: turn.version)
    )
    return running, (await steer.query(ListTurns(open=True, limit=1), TurnsPage, loop)).lapsed


async def active_override(steer: Steer, name: str) -> OverrideReport | None:
    try:
        report = (await steer.override_status(name)).override
    except ChangeError as refusal:
        if refusal.kind == "unknown_override":
            return None
        raise
    return report if report.active else None


async def swapped_by(
    steer: Steer, before: DefinitionReport, step: RolloutReport
) -> dict[int, BoundDefinition]:
    """Returns the revision that most of a step's loops would leave, if any, and then its own."""
    others = {it.revision: it.loops for it in before.revisions if it.revision != step.revision}
    fullest = max(others, key=others.__getitem__) if any(others.values()) else step.base
    numbers = step.taken_back or fullest, step.revision
    return {n: (await steer.definition(before.name, n)).definition for n in numbers}


def stand_in(entry: Entry) -> bytes:
    """Returns the JSON that keeps a corrupt record's place, in an export or an event stream."""
    kept = JournalEntry(position=entry.position, aggregate=entry.aggregate, corrupt=entry.stored)
    return encode(kept)


async def verify_live(
    read: Callable[..., AsyncIterable[Entry]], checkpoint: Checkpoint | None
) -> tuple[Verifier, TurnVerifier]:
    """Verifies the turns and then the journal. `read` is like `Steer.journal`."""
    turns = TurnVerifier(checkpoint.turns if checkpoint else None)
    try:
        await verify_turns(read(turns=True), turns)
    except VerificationError:
        if turns.checkpoint:  # only the journal can show that it is another journal's
            await verify_journal(read(), Verifier(checkpoint))
        raise
    await verify_journal(read(), journal := Verifier(checkpoint, pins=turns.pins))
    return journal, turns


async def verify_journal(entries: AsyncIterable[Entry], verifier: Verifier) -> Checkpoint:
    """Feeds the live journal to a verifier. Verify turns first, so that their records are read."""
    async for entry in entries:
        if entry.position != (due := verifier.records + 1):
            raise corrupt(f"position {due} is missing from the journal", due)
        verifier.add(entry.position, entry.stored, entry.aggregate)
    return verifier.finish()


async def verify_turns(
    entries: AsyncIterable[Entry], verifier: TurnVerifier, until: int | None = None
) -> TurnVerifier:
    async for entry in entries:
        if until is None or entry.position <= until:
            verifier.add(entry.position, entry.stored)
    verifier.finish()
    return verifier
