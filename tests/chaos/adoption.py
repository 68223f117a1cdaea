"""Agents in long turns, and the check that no adoption is reported while one runs an older turn."""

import asyncio
from contextlib import suppress
from itertools import cycle

from loopsteer.client import ChangeEffort, LoopsteerError, NotAdopted, TurnInterrupted

AGENTS = 8
LEASE = 5  # shorter than most faults


class Adoption:
    def __init__(self, load, dice):
        self.checked, self.partitioned, self.fault = 0, False, "no fault"
        self._load, self._dice = load, dice
        self._running = {}  # turns, by loop

    async def think(self, loop):
        while self._load.running:
            with suppress(TurnInterrupted):
                async with loop.turn(lease=LEASE) as turn:
                    self._running[loop.id] = turn
                    try:
                        await asyncio.sleep(self._dice.choice([0.1, 1, 3 * LEASE]))
                    finally:
                        del self._running[loop.id]

    async def steer(self, loop):
        for effort in cycle(["low", "high"]):
            if not self._load.running:
                return
            with suppress(LoopsteerError, NotAdopted):
                done = await loop.change(ChangeEffort(effort), wait=LEASE)
                turn, self.checked = self._running.get(loop.id), self.checked + 1
                if turn and turn.version < done.handle.version and self._is_healthy(turn, done):
                    self._load.problems.append(
                        f"after {self.fault}: adopted {done.handle.version}, but {turn} runs; "
                        f"stale {turn.stale}, lapsed {turn.id in done.lapsed}"
                    )
            await asyncio.sleep(0.2)

    def _is_healthy(self, turn, done):
        """A partition may cut an agent off. Its turn is then stale, or named as lapsed."""
        return not (self.partitioned and (turn.stale or turn.id in done.lapsed))
