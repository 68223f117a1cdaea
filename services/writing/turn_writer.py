"""Appends to the turns stream. Readers ignore a repeat, so records can share a message."""

import os
from collections.abc import Sequence
from hashlib import sha256

from ...domain.turn import Turn
from ...events.lease import LeaseRenewed, LeaseSpent
from ...events.record import TYPES, Event, encode
from ...events.score import Scored
from ...events.turn import TurnEnded, TurnStarted, TurnState
from ...transport.link import NoAnswer, NotSent
from ...transport.retry import retry
from ..jetstream.clock import now
from ..state.turns_view import TurnsView, is_first
from .command_context import CommandContext


async def append_turn(
    turns: TurnsView,
    name: str,
    event: Event,
    context: CommandContext,
    seen: int | None = None,
    as_next: bool = False,
) -> int:
    """Retries until the record is stored or the deadline has passed. Returns its sequence.

    `name` is a turn's loop, or a lease's id. `seen` is where the turns' tail stood when the caller
    found that the record is not stored yet. By default that is where it stands now. With
    `as_next`, it raises Conflict unless that is still the stream's end.
    """
    return await append_turns(turns, [(name, event)], context, seen, as_next)


async def append_turns(
    turns: TurnsView,
    events: Sequence[tuple[str, Event]],
    context: CommandContext,
    seen: int | None = None,
    as_next: bool = False,
) -> int:
    """As `append_turn`, for events of one type. They are stored in one message."""
    if context.dry_run:
        return 0
    subjects, time, stored, size = turns.subjects, now(), [], 0
    for name, event in events:
        version = event.version if isinstance(event, TurnState) else 0
        id = f"{TYPES[type(event)].split('.')[1]}.{name}.{_unique_part(event)}"
        record = context.record(event, subjects, id, version, time, prev=None)
        stored.append((subjects.of(record), data := encode(record)))
        size += len(data)
    seen = turns.tail.position if seen is None else seen
    # The store's last bytes are kept for ending open turns. Leases do not lapse meanwhile.
    may_use_reserve = not (
        is_first(record) or isinstance(event, LeaseRenewed | LeaseSpent | Scored)
    )
    with turns.storage.turn_record(size, may_use_reserve):
        return await retry(
            lambda: context.attempt(turns.bundler.append(stored, seen, as_next)),
            (NoAnswer, NotSent),
            lambda _: context.check_deadline(),
        )


async def restate_if_forgotten(turns: TurnsView, turn: Turn, context: CommandContext) -> None:
    """Records again a turn that lapsed long ago, with what it had spent. Call it before more spend.

    Replicas have dropped such a turn, so they could not tell what a new running total adds.
    """
    loop = turn.last.subject
    if not (context.dry_run or turns.book.find(loop, turn.latest.turn)):
        await append_turn(turns, loop, turn.lapse(), CommandContext.following(turn.last))


def _unique_part(event: Event) -> str:
    """Returns the end of a record's id, which is the same for each try at a start or an end."""
    if not isinstance(event, TurnStarted | TurnEnded):
        return os.urandom(12).hex()
    what = event.turn, "end" if isinstance(event, TurnEnded) else (event.version, event.repinned)
    return sha256(encode(what)).hexdigest()[:24]
