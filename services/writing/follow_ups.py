"""The records that the service adds to a loop by itself, in the name of whoever caused them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...domain.active_override import is_about
from ...domain.loop import Loop
from ...domain.sweep import has_just_outdated, has_moved, outdated_by
from ...domain.turn import Turn
from ...events.loop import Stopping
from ...events.override import OverrideSet
from ...events.record import Record
from ...projections.live.replayed import Replayed
from ..state.view_reader import ViewReader
from .command_context import CommandContext
from .writer import AggregateLock, Writer


@dataclass
class FollowUps(ViewReader):
    writer: Writer

    async def sweep_if_behind(self, loop: Replayed[Loop]) -> bool:
        """Sweeps one loop now, before anyone is told its setting. False if it was not behind."""
        if not loop.aggregate.is_behind(self.journal.fleet):
            return False
        async with self.writer.lock(loop.latest.aggregate) as lock:
            await self.sweep(lock, loop)
        return True

    async def sweep(self, lock: AggregateLock, loop: Replayed[Loop]) -> None:
        """Writes the records that a loop is due: one for its rollout, one for each override."""
        fleet = self.journal.fleet
        await lock.wait_until_folded()
        if loop.aggregate.next_revision(fleet):
            context = CommandContext.following(
                fleet.rollouts[loop.aggregate.basis.definition.name].cause
            )
            await lock.commit(context, partial(Loop.follow_rollout, fleet=fleet))
            await lock.wait_until_folded()
        while step := loop.aggregate.next_step(fleet):
            if (override := self.journal.replayed.get(f"override.{step.override.name}")) is None:
                return  # its first record is corrupt, so it has no author to act for
            cause = await self._last_to_reach(override, loop) or override.latest
            await lock.commit(
                CommandContext.following(cause), partial(Loop.sweep, fleet=fleet, step=step)
            )
            await lock.wait_until_folded()

    async def _last_to_reach(
        self, override: Replayed[Any], loop: Replayed[Loop]
    ) -> Record[Any] | None:
        """The override's last record whose terms, or the terms that it replaced, chose this loop.

        A later record may belong to another team, which has only reused the name.
        """
        basis, teams = loop.aggregate.basis, self.journal.fleet.teams

        def chooses(record: Record[Any]) -> bool:
            select = record.data.select
            is_theirs = teams.covers(select.teams, basis.definition.name)
            return is_theirs and is_about(select, basis.definition, basis.labels)

        record = override.latest
        while not chooses(record):
            if record.version == 1:
                return None
            before = await self.journal.past.record_at(override, record.version - 1)
            if isinstance(before.data, OverrideSet) and chooses(before):
                break
            record = before
        return record

    def interruptible(self, loop: str) -> list[Turn]:
        """The turns that may be running, and that nobody has interrupted yet."""
        marked = self.journal.interrupted
        return [t for t in self.turns.book.unended(loop) if (loop, t.latest.turn) not in marked]

    async def outdated(self, loop: Replayed[Loop]) -> list[Turn]:
        """The interruptible turns that run on another setting than the loop's."""
        current = self.journal.current(loop)
        return [
            turn
            for turn in self.interruptible(current.id)
            if (turn.latest.version < current.version or not turn.latest.chose_model)
            and not current.runs_like(await self.journal.past.pinned_by(loop, turn.latest))
        ]

    async def interrupt(
        self, lock: AggregateLock, context: CommandContext, turns: Sequence[Turn], outdated: bool
    ) -> Record[Any] | None:
        def decide(loop: Loop) -> None:
            still = {turn.latest.turn for turn in self.interruptible(loop.id)}
            named = [t.latest.turn for t in turns if t.latest.turn in still]
            # `awaited` scans every lease, so read it only if no turn is listed.
            more_may_run = not named and self.turns.awaited > 0
            loop.interrupt(named, context.if_version, outdated, more_may_run)

        return await lock.commit(context, decide)

    async def interrupt_for_overrides(self, lock: AggregateLock, loop: Replayed[Loop]) -> None:
        """Cancels the turns that an interrupting override has left on an old setting."""
        names = [name for name, o in self.journal.fleet.overrides.items() if o.terms.interrupt]
        outdated = await self.outdated(loop) if names else []
        for name in names:
            if turns := [turn for turn in outdated if await self._outdated_by(name, loop, turn)]:
                override = self.journal.replayed[f"override.{name}"]
                if (cause := override.latest) is await self._last_to_reach(override, loop):
                    context = CommandContext.following(cause)
                    await self.interrupt(lock, context, turns, outdated=True)
                    await lock.wait_until_folded()

    async def _outdated_by(self, name: str, loop: Replayed[Loop], turn: Turn) -> bool:
        """Finds the record in which the override moved, and asks `outdated_by` about it."""
        if turn.latest.setting:  # it began offline, under no override
            return name in loop.handle.overrides
        past = self.journal.past
        pinned = await past.record_at(loop, turn.latest.version)

        def unmoved(record: Record[Any]) -> bool:
            return not has_moved(name, pinned.data.overrides, record.data.overrides)

        if unmoved(loop.latest):
            return False
        if has_just_outdated(name, pinned.data, loop.latest.data):
            return True
        before = await past.last_version(loop, pinned.version, loop.latest.version - 1, unmoved)
        moved = await past.record_at(loop, before + 1)
        was = await past.handle_after(loop, pinned)
        return outdated_by(name, was, await past.handle_after(loop, moved), moved.data)

    async def finish_stopping(
        self, lock: AggregateLock, loop: Replayed[Loop], context: CommandContext | None = None
    ) -> Record[Any] | None:
        """Writes `stopped` if no turn is open. Turns are read last, so a racing one is seen."""
        await lock.wait_until_folded()
        stopping = loop.latest
        while not isinstance(stopping.data, Stopping) and loop.aggregate.status == "stopping":
            stopping = await self.journal.past.record_at(loop, stopping.version - 1)
        await self.turns.tail.caught_up()

        def decide(now_is: Loop) -> None:
            if loop.basis_versions[-1] < stopping.version:  # not restarted meanwhile
                now_is.finish_stopping(len(self.turns.book.open(now_is.id)) + self.turns.awaited)

        return await lock.commit(context or CommandContext.following(stopping), decide)
