"""Writers and readers that note every call."""

import asyncio
from itertools import count
from time import monotonic

from loopsteer.client import ChangeEffort, ChangeError, ChangeModel, OutcomeUnknown, Unavailable
from loopsteer.events.queries import GetHandle
from loopsteer.events.replies import HandleReply
from tests.chaos.history import Call
from tests.harness.samples import numbered

RESENDS = 4


class Load:
    def __init__(self, dice):
        self.calls, self.problems, self.running = [], [], True
        self.commands = 0
        self._dice, self._numbers = dice, count()

    async def write(self, loops):
        while self.running:
            await self._change_one(loops)

    async def write_in_bursts(self, loops):
        """Changes many loops at once. Some of the changes meet on one loop."""
        while self.running and loops:
            chosen = [*loops, *self._dice.sample(loops, self._dice.choice([0, 2]))]
            await asyncio.gather(*(self._change_one([loop]) for loop in chosen))
            await asyncio.sleep(1)

    async def _change_one(self, loops):
        loop, number, roll = self._dice.choice(loops), next(self._numbers), self._dice.random()
        valid = roll >= 0.1
        effort = self._dice.choice(["low", "high"]) if valid else "bogus"
        batch = ChangeModel(numbered(number)), ChangeEffort(effort)
        if_version = loop.version if roll > 0.8 else None
        wanted = f"m{number}", effort
        call = Call(loop.id, monotonic(), command_id=f"c{number}", valid=valid, wanted=wanted)
        await self._settle(call, loop, batch, if_version)
        self.commands += 1

    async def read(self, steer, loops):
        while self.running:
            loop = self._dice.choice(loops)
            call = Call(loop.id, monotonic())
            try:
                self._answered(
                    call, "read", (await steer.query(GetHandle(), HandleReply, loop.id)).handle
                )
            except Unavailable:
                continue
            except ChangeError as refusal:
                self.problems.append(f"a read was refused: {refusal}")
            await asyncio.sleep(0.005)

    async def follow(self, loop):
        """A live Handle takes every version, once and in order."""
        due = loop.version + 1
        try:
            async for handle in loop.updates():
                if handle.version != due:
                    self.problems.append(
                        f"the live Handle of {loop.id} went to {handle.version}, not {due}"
                    )
                due = handle.version + 1
        except ChangeError as loss:
            self.problems.append(f"stale: a client was told that {loss}")

    async def _settle(self, call, loop, batch, if_version):
        for call.resends in range(RESENDS):
            try:
                done = await loop.change(*batch, if_version=if_version, command_id=call.command_id)
            except (OutcomeUnknown, Unavailable):
                continue
            except ChangeError as refusal:
                call.version = refusal.version
                return self._answered(call, refusal.kind)
            return self._answered(call, "applied" if done.changed else "unchanged", done.handle)
        return self._answered(call, "unsettled")

    def _answered(self, call, outcome, handle=None):
        call.outcome, call.ended = outcome, monotonic()
        if handle:
            call.version, call.shown = handle.version, (handle.model.name, handle.effort)
        self.calls.append(call)
