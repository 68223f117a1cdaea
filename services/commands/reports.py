"""Takes clients' reports. How requests went is passed on to every replica, and spend is stored."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from nats.aio.msg import Msg

from ...domain.turn import Turn
from ...events.commands import Report
from ...events.errors import ChangeError
from ...events.health import Requests
from ...events.lease import LeaseSpent
from ...events.model import Model
from ...events.record import encode
from ...events.replies import Done
from ...events.spend import TurnSpend, TurnSpent
from ...events.subjects import Subjects
from ...transport.link import Link
from ..jetstream.clock import now
from ..state.health_view import HealthView, ModelRequests
from ..state.list_prices import load_list_prices
from ..writing.command_context import CommandContext
from ..writing.turn_writer import append_turn, restate_if_forgotten

_decode = msgspec.json.Decoder(ModelRequests).decode_lines
_NO_LEASE = "-"  # the subject for turns that have leases of their own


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
            self.link.publish(self.subjects.health, b"\n".join(lines))
        return Done(changed=await self._store(command.turns, context) or bool(lines))

    async def _store(self, reported: Sequence[TurnSpend], context: CommandContext) -> bool:
        """Appends the totals that are new, in one record for each lease. False if none is."""
        by_lease = defaultdict[str, list[TurnSpent]](list)
        for each in reported:
            turn = await self._senders_turn(each.loop, each.turn, context.actor)
            if turn is None or turn.ended:
                continue
            model = await self._model_of(turn) if each.requests else None
            if totals := turn.new_totals(each.spend, each.requests, model, now()):
                await restate_if_forgotten(self.health.turns, turn, context)
                spent = TurnSpent(loop=each.loop, turn=each.turn, spend=totals)
                by_lease[turn.latest.lease_id or _NO_LEASE].append(spent)
        for lease, turns in by_lease.items():
            await append_turn(self.health.turns, lease, LeaseSpent(turns=tuple(turns)), context)
        return bool(by_lease)

    async def _model_of(self, turn: Turn) -> Model | None:
        journal = self.health.journal
        await asyncio.gather(journal.tail.caught_up(), load_list_prices())
        return (await journal.past.pinned_by(journal.loop(turn.last.subject), turn.latest)).model

    async def _verified(
        self, requests: Requests, moment: float, actor: str
    ) -> ModelRequests | None:
        """Returns the requests with their model, or None if the turn is not the sender's."""
        turn = await self._senders_turn(requests.loop, requests.turn, actor)
        return await self.health.placed(turn, requests, moment) if turn else None

    async def _senders_turn(self, loop: str, id: str, actor: str) -> Turn | None:
        turn = self.health.turns.book.find(loop, id)
        if turn is None and self.health.journal.sound_loop(loop):
            with suppress(ChangeError):
                turn = await self.health.turns.find(loop, id)
        return turn if turn and turn.first.actor == actor else None

    async def _on_passed_on(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            for requests in _decode(message.data):
                self.health.add(requests)
