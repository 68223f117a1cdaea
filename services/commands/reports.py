"""Takes clients' reports of their requests, and passes them on to every replica."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from nats.aio.msg import Msg

from ...events.commands import Report
from ...events.errors import ChangeError
from ...events.health import Requests
from ...events.record import encode
from ...events.replies import Done
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.clock import now
from ..state.health_view import HealthView, ModelRequests
from ..writing.command_context import CommandContext

_decode = msgspec.json.Decoder(ModelRequests).decode_lines


@dataclass
class Reports:
    link: Link
    subjects: Subjects
    health: HealthView

    async def listen(self) -> None:
        await self.link.nats.subscribe(self.subjects.health, cb=self._on_passed_on)

    async def report(self, _: str, command: Report, context: CommandContext) -> Done:
        context.check_deadline()
        moment = now().timestamp()
        await self.health.turns.tail.caught_up()
        found = await asyncio.gather(
            *(self._verified(r, moment, context.actor) for r in command.requests)
        )
        lines = [encode(requests) for requests in found if requests]
        if lines and not context.dry_run:
            await self.link.publish(self.subjects.health, b"\n".join(lines))
        return Done(changed=bool(lines))

    async def _verified(
        self, requests: Requests, moment: float, actor: str
    ) -> ModelRequests | None:
        """Returns the requests with their model, or None if the turn is not the sender's."""
        turn = None
        if self.health.journal.sound_loop(requests.loop):
            with suppress(ChangeError):
                turn = await self.health.turns.find(requests.loop, requests.turn)
        if turn is None or turn.first.actor != actor:
            return None
        return await self.health.placed(turn, requests, moment)

    async def _on_passed_on(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            for requests in _decode(message.data):
                self.health.add(requests)
