"""Appends turn records. Their fold ignores a repeat, so they need no compare-and-swap."""

import secrets
from dataclasses import dataclass

from ...events.record import encode
from ...events.subjects import Subjects
from ...events.turn import TurnEvent
from ...transport.link import NoAnswer, NotSent
from ...transport.retry import retry
from ..jetstream.clock import now
from ..state.turns_view import TurnsView, is_first
from .command_context import CommandContext


@dataclass
class TurnWriter:
    turns: TurnsView
    subjects: Subjects

    async def append(self, loop: str, event: TurnEvent, context: CommandContext) -> None:
        """Sends it until it is stored, or the command's deadline has passed."""
        if context.dry_run:
            return
        id = f"turn.{loop}.{secrets.token_hex(12)}"
        record = context.record(event, self.subjects, id, event.version, now(), prev=None)
        stored, stream = encode(record), self.turns.stream
        with self.turns.storage.turn_record(len(stored), is_first(record)):
            await retry(
                lambda: context.attempt(stream.append(self.subjects.turns(loop), stored)),
                (NoAnswer, NotSent),
                lambda _: context.check_deadline(),
            )
