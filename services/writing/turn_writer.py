"""Appends turn and lease records. Their fold ignores a repeat, so they need no compare-and-swap."""

import os
from dataclasses import dataclass
from hashlib import sha256

from ...events.lease import LeaseEvent, LeaseRenewed
from ...events.record import encode
from ...events.subjects import Subjects
from ...events.turn import TurnEnded, TurnEvent, TurnStarted, TurnState
from ...transport.link import NoAnswer, NotSent
from ...transport.retry import retry
from ..jetstream.clock import now
from ..jetstream.stream import IN_ORDER
from ..state.turns_view import TurnsView, is_first
from .command_context import CommandContext


@dataclass
class TurnWriter:
    turns: TurnsView
    subjects: Subjects

    async def append(
        self,
        name: str,
        event: TurnEvent | LeaseEvent,
        context: CommandContext,
        end: int | None = None,
    ) -> int:
        """Sends it until it is stored, or the command's deadline has passed. Gives its position.

        `name` is a turn's loop, or a lease's id. Raises Conflict if the stream is past `end`.
        """
        if context.dry_run:
            return 0
        kind, version = ("turn", event.version) if isinstance(event, TurnState) else ("lease", 0)
        id = f"{kind}.{name}.{_unique_part(event)}"
        record = context.record(event, self.subjects, id, version, now(), prev=None)
        stored, stream = encode(record), self.turns.stream
        if isinstance(event, TurnEnded):  # the others are held long, so their text is to be shared
            self.turns.own.expect(record, stored)
        expect = None if end is None else {IN_ORDER: str(end)}
        # The last of the room is for open turns to end in. No lease lapses while it is that full.
        can_wait = is_first(record) or isinstance(event, LeaseRenewed)
        with self.turns.storage.turn_record(len(stored), can_wait):
            return await retry(
                lambda: context.attempt(stream.append(self.subjects.of(record), stored, expect)),
                (NoAnswer, NotSent),
                lambda _: context.check_deadline(),
            )


def _unique_part(event: TurnEvent | LeaseEvent) -> str:
    """Two replicas may each store one start or end. They give it one id, so readers can tell."""
    if not isinstance(event, TurnStarted | TurnEnded):
        return os.urandom(12).hex()
    what = isinstance(event, TurnEnded), event.turn, event.version, event.started_at.timestamp()
    return sha256(encode(what)).hexdigest()[:24]
