"""The records that the service adds to a loop by itself, to carry out what someone decided."""

from collections.abc import Sequence
from typing import Any

from ..domain.layering import has_moved, next_step
from ..domain.menu import Menu
from ..events.errors import ChangeError
from ..events.loop import OverrideRemoved, Setting, Stopping
from ..events.override import Layer
from ..events.record import Event, Record
from ..projections.turns import Turn
from .clock import now
from .journal import Journal
from .stamp import Stamp
from .trail import Trail
from .turn_log import TurnLog
from .writer import Decide, Lane


class Steward:
    def __init__(self, journal: Journal, turns: TurnLog) -> None:
        self._journal = journal
        self._turns = turns

    def due_step(self, trail: Trail) -> tuple[Layer, bool] | None:
        """What the loop must take on or shed next, to be in line with the active overrides."""
        fleet, carried = self._journal.fleet, trail.latest.data.overrides
        if not (fleet.overrides or carried) or not trail.running:
            return None
        menu = self.menu(trail)
        if isinstance(menu, ChangeError):
            return None
        step = next_step(carried, fleet.layers(trail.latest.subject, trail.basis.labels, menu))
        # An override that is corrupt from its first record has no author to act for.
        return step if step and f"override.{step[0].name}" in self._journal.trails else None

    def menu(self, trail: Trail) -> Menu | ChangeError:
        """An error if the loop's definition or catalog is corrupt, so that it cannot be moved."""
        try:
            return self._journal.fleet.menu(trail.basis.definition, trail.basis.pin)
        except ChangeError as corrupt:
            return corrupt

    async def align(self, lane: Lane, trail: Trail) -> None:
        """One record for each override, in the name of whoever set or ended it."""
        await lane.settled()
        while step := self.due_step(trail):
            cause = self._journal.trails[f"override.{step[0].name}"].latest

            def decide(_: Trail | None, step: tuple[Layer, bool] = step) -> Event | None:
                loop = trail.loop()
                if self.due_step(trail) == step:  # after a conflict, another may have taken it
                    loop.align(self._journal.fleet)
                return loop.collect()

            await lane.commit(Stamp.following(cause), decide)
            await lane.settled()

    def interruptible(self, loop: str) -> list[Turn]:
        """The open turns that nobody has interrupted yet."""
        marked = self._journal.interrupted
        return [
            t for t in self._turns.book.open(loop, now()) if (loop, t.latest.turn) not in marked
        ]

    def has_older_turns(self, trail: Trail) -> bool:
        latest = trail.latest
        return any(
            turn.latest.version < latest.version for turn in self.interruptible(latest.subject)
        )

    async def outdated(self, trail: Trail) -> list[Turn]:
        """Those of them that run on another setting than the loop's."""
        current, found = trail.handle, []
        for turn in self.interruptible(current.id):
            version = turn.latest.version
            if version < current.version:
                pinned = await self._journal.handle_at(trail, version)
                if not pinned.runs_like(current):
                    found.append(turn)
        return found

    def interrupting(self, turns: Sequence[Turn], if_version: int | None = None) -> Decide:
        def decide(trail: Trail | None) -> Event | None:
            assert trail is not None
            loop = trail.loop()
            still = {turn.latest.turn for turn in self.interruptible(loop.name)}
            loop.interrupt([t.latest.turn for t in turns if t.latest.turn in still], if_version)
            return loop.collect()

        return decide

    async def interrupt_for_overrides(self, lane: Lane, trail: Trail) -> None:
        """Cancels the turns that an interrupting override has left on an old setting."""
        if not self.has_older_turns(trail):
            return
        names = [name for name, o in self._journal.fleet.overrides.items() if o.terms.interrupt]
        outdated = await self.outdated(trail) if names else []
        for name in names:
            turns = [turn for turn in outdated if await self._left_by(name, trail, turn)]
            if turns:
                cause = self._journal.trails[f"override.{name}"].latest
                await lane.commit(Stamp.following(cause), self.interrupting(turns))
                await lane.settled()

    async def _left_by(self, name: str, trail: Trail, turn: Turn) -> bool:
        """Judged by the record in which the override moved: later changes are someone else's."""
        journal, pinned = self._journal, turn.latest.version
        then = await self.layers_at(trail, pinned)

        def unmoved(record: Record[Any]) -> bool:
            return not has_moved(name, then, record.data.overrides)

        if unmoved(trail.latest):
            return False
        before = await journal.last_version(trail, pinned, trail.latest.version - 1, unmoved)
        record = await journal.record_at(trail, before + 1)
        moved = await journal.handle_after(record)
        if name not in moved.overrides and not isinstance(record.data, OverrideRemoved):
            return False  # the loop left the override, by a stop or by new labels
        return not moved.runs_like(await journal.handle_at(trail, pinned))

    async def layers_at(self, trail: Trail, version: int) -> tuple[Layer, ...]:
        setting: Setting = (await self._journal.record_at(trail, version)).data
        return setting.overrides

    async def finish_stopping(
        self, lane: Lane, trail: Trail, stamp: Stamp | None = None
    ) -> Record[Any] | None:
        """The turns are read after `stopping` is committed, so one that raced it is seen."""
        await lane.settled()
        stopping = trail.latest
        while not isinstance(stopping.data, Stopping) and trail.handle.status == "stopping":
            stopping = await self._journal.record_at(trail, stopping.version - 1)
        await self._turns.follower.caught_up()

        def decide(_: Trail | None) -> Event | None:
            loop = trail.loop()
            if trail.basis_versions[-1] < stopping.version:  # not restarted meanwhile
                loop.finish_stopping(len(self._turns.book.open(loop.name, now())))
            return loop.collect()

        return await lane.commit(stamp or Stamp.following(stopping), decide)
