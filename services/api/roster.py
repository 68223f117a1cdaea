"""Decides whether this replica takes requests.

An unfit replica leaves them to the others. If all are unfit, it takes them to say why.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import msgspec
from nats.aio.msg import Msg

from ...events.queries import GetStatus
from ...events.record import encode
from ...events.replies import ReplicaStatus, StatusReply
from ...events.subjects import Subjects
from ...transport.link import Link
from ..state.ticks import until_the_next_tick
from .broker import Broker
from .condition import Condition

_ROLL_CALL_WAIT = 0.25


@dataclass
class Roster:
    link: Link
    subjects: Subjects
    condition: Condition

    async def status(self, _: str, __: GetStatus) -> StatusReply:
        replicas = [*await self._others(), self.condition.status()]
        return StatusReply(replicas=tuple(sorted(replicas, key=lambda replica: replica.name)))

    async def _others(self) -> list[ReplicaStatus]:
        found = []
        for answer in await self.link.gather(self.subjects.roll_call, _ROLL_CALL_WAIT):
            with suppress(msgspec.DecodeError):
                found.append(msgspec.json.decode(answer, type=ReplicaStatus))
        return [replica for replica in found if replica.name != self.condition.name]

    async def run(self, broker: Broker) -> None:
        condition, link = self.condition, self.link
        await link.nats.subscribe(self.subjects.roll_call, cb=self._on_roll_call)
        while True:
            began = monotonic()
            await asyncio.sleep(until_the_next_tick())
            condition.log_changes()
            if not condition.out_of_touch:
                link.worked()
            elif condition.serving:
                await link.failed(began)
            if condition.is_fit:
                await broker.take_requests()
            elif condition.serving or condition.lasting_obstacle:
                if any(other.serving for other in await self._others()) and not condition.is_fit:
                    await broker.leave_requests()
                else:
                    await broker.take_requests()

    async def keep_uptime(self) -> None:
        """Tracks since when the service has been up, on this replica or any other."""
        uptime = self.condition.turns.uptime
        while True:
            # A disconnected replica counts as fit for a few seconds, but hears no renewals.
            if not (self.condition.records_turns and self.link.nats.is_connected):
                uptime.down()
            elif uptime.is_unbroken:
                uptime.up()
            else:
                uptime.up()
                for other in await self._others():
                    if other.serving and other.up_since:
                        uptime.inherit(other.up_since)
            await asyncio.sleep(until_the_next_tick())

    async def _on_roll_call(self, call: Msg) -> None:
        if self.subjects.may_reply_to(call.reply):
            self.link.publish(call.reply, encode(self.condition.status()))
