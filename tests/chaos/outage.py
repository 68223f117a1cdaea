"""Agents at work on a provider that keeps dying, and the checks on where their turns ran."""

import asyncio
from bisect import bisect_right
from contextlib import suppress
from itertools import cycle
from math import inf
from time import time
from typing import NamedTuple

from msgspec.structs import replace

from loopsteer.client import Failure, LoopsteerError
from loopsteer.events.definition import Failover
from loopsteer.events.override import OverrideSet
from loopsteer.events.turn import TurnEnded
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import until

CLERK = replace(WITH_FALLBACKS, name="clerk", failover=Failover(hold=0.5))
DEAD, ALIVE = 5, 11  # seconds. No fault has this rhythm, so faults meet every step of a failover.
CLOCKS_DIFFER = 0.5  # a record's time is NATS's, as the service has estimated it


class Ran(NamedTuple):
    """The first turn of a run, or a later one if it has no times."""

    loop: str
    turn: str
    model: str
    diverted_by: str | None = None
    asked_at: float | None = None
    given_at: float | None = None


class Outage:
    def __init__(self, load, dice):
        self.ran, self.runs, self.is_dead, self.is_working = {}, 0, True, True
        self.records = []  # of the failover, each with the time at which a watch gave it
        self._load, self._dice = load, dice

    async def watch(self, steer):
        async for entry in steer.watch(after=0):
            if entry.aggregate.startswith("override.failover-"):
                self.records.append((time(), entry.record))

    async def keep_dying(self):
        """Ends with the provider alive, once the fleet has left it and has come back."""
        with suppress(TimeoutError):
            await until(lambda: self.records, 120)
        for self.is_dead in cycle([False, True]):
            with suppress(TimeoutError):
                await until(lambda: not self._load.running, DEAD if self.is_dead else ALIVE)
                break
        self.is_dead = False
        try:
            await until(lambda: self.records and self.records[-1][1].action == "reverted", 120)
        except TimeoutError:
            self._load.problems.append("the fleet did not leave the provider and come back")
        self.is_working = False

    async def work(self, loop):
        while self.is_working:
            try:
                await self._run(loop)
            except LoopsteerError as error:
                self._load.problems.append(f"a run of {loop.id} failed: {error!r}")
                await asyncio.sleep(1)

    async def problems(self, steer, loops):
        """Call it once the work has ended. The last turns may still be on their way."""
        for _ in range(10 if loops else 0):
            turns = [entry.record async for entry in steer.journal(turns=True)]
            found = [*violations(self.ran.values(), self.records, turns)]
            if not any(problem.startswith("never recorded") for problem in found):
                break
            await asyncio.sleep(2)
        changed = [f"{loop.id} got a record of the failover" for loop in loops if loop.version > 1]
        return found + changed if loops else []

    async def _run(self, loop):
        asked_at = time()
        async with loop.run() as run:
            self._note(run.turn, *(() if run.stale else (asked_at, time())))
            for _ in range(2):
                request = await asyncio.wrap_future(run.request())
                while request and not await self._is_answered(request.turn):
                    request = await asyncio.wrap_future(request.failed(Failure("server", 503), 0))
                if request is None:
                    return self._load.problems.append(f"{run} failed, though its backup works")
                request.succeeded()
        self.runs += 1
        return None

    async def _is_answered(self, turn):
        self._note(turn)
        await asyncio.sleep(self._dice.uniform(0.05, 0.5))
        return not (self.is_dead and turn.handle.model_alias == "balanced")

    def _note(self, turn, *times):
        by = turn.handle.diverted_by
        ran = Ran(turn.handle.id, turn.id, turn.model.name, by and by.record, *times)
        self.ran.setdefault(turn.id, ran)


def violations(ran, failover_records, turn_records):
    """Every turn is recorded on the model that it ran on, and obeyed the failover of its time."""
    ended = {r.data.turn: r.data for r in turn_records if isinstance(r.data, TurnEnded)}
    seen_at = [at for at, _ in failover_records]
    decided_at = [*(r.time.timestamp() - CLOCKS_DIFFER for _, r in failover_records), inf]
    for it in ran:
        if it.turn not in ended:
            yield f"never recorded: {it}"
        elif ended[it.turn].model != it.model:
            yield f"recorded on {ended[it.turn].model}: {it}"
        known = bisect_right(seen_at, it.asked_at or 0)
        if it.asked_at and it.given_at < decided_at[known]:
            due = _may_divert(failover_records[known - 1][1], it.loop) if known else {None}
            if it.diverted_by not in due:
                yield f"not diverted as {due} says: {it}"


def _may_divert(record, loop):
    select = record.data.select
    if not isinstance(record.data, OverrideSet) or loop in select.but:
        return {None}
    return {record.id} if select.percent is None else {record.id, None}
