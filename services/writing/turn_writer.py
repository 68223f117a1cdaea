"""Appends turn and lease records. Their fold ignores a repeat, so they need no compare-and-swap."""

import os
from hashlib import sha256

from ...events.lease import LeaseEvent, LeaseRenewed
from ...events.record import encode
from ...events.turn import TurnEnded, TurnEvent, TurnStarted, TurnState
from ...transport.link import NoAnswer, NotSent
from ...transport.retry import retry
from ..jetstream.clock import now
from ..state.turns_view import TurnsView, is_first
from .command_context import CommandContext


async def append_turn(
    turns: TurnsView, name: str, event: TurnEvent | LeaseEvent, context: CommandContext
) -> int:
    """Retries until the record is stored or the deadline has passed. Returns its position.

    `name` is a turn's loop, or a lease's id.
    """
    if context.dry_run:
        return 0
    kind, version = ("turn", event.version) if isinstance(event, TurnState) else ("lease", 0)
    id = f"{kind}.{name}.{_unique_part(event)}"
    record = context.record(event, turns.subjects, id, version, now(), prev=None)
    stored, stream = encode(record), turns.stream
    # The store's last bytes are kept for ending open turns. Leases do not lapse meanwhile.
    may_use_reserve = not (is_first(record) or isinstance(event, LeaseRenewed))
    with turns.storage.turn_record(len(stored), may_use_reserve):
        return await retry(
            lambda: context.attempt(stream.append(turns.subjects.of(record), stored)),
            (NoAnswer, NotSent),
            lambda _: context.check_deadline(),
        )


def _unique_part(event: TurnEvent | LeaseEvent) -> str:
    """Returns the end of a record's id. A start or an end that is stored twice gets the same id."""
    if not isinstance(event, TurnStarted | TurnEnded):
        return os.urandom(12).hex()
    what = isinstance(event, TurnEnded), event.turn, event.version, event.started_at.timestamp()
    return sha256(encode(what)).hexdigest()[:24]
