"""Carries out the commands on loops."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, assert_never, cast

from msgspec.structs import replace

from ...domain.diversion import diverted
from ...domain.loop import Loop
from ...events.commands import (
    Change,
    ChangeMode,
    Interrupt,
    Label,
    Redefine,
    Restart,
    SetMode,
    Start,
    Stop,
)
from ...events.errors import ChangeError
from ...events.loop import Setting, Stopped
from ...events.record import Record
from ...events.replies import LoopDone
from ...projections.live.replayed import Replayed
from ..jetstream.stream import StoreFailed
from ..state.view_reader import ViewReader
from ..writing.command_context import CommandContext
from ..writing.follow_ups import FollowUps
from ..writing.writer import AggregateLock, Writer

LoopCommand = Start | Restart | SetMode | Change | Redefine | Label | Stop | Interrupt

_FINISH_WAIT = 2.0


@dataclass
class LoopCommands(ViewReader):
    writer: Writer
    follow_ups: FollowUps

    async def carry_out(self, name: str, command: LoopCommand, context: CommandContext) -> LoopDone:
        with self.journal.stream.precedence.command():
            return await self._apply(name, command, context)

    async def _apply(self, name: str, command: LoopCommand, context: CommandContext) -> LoopDone:
        await self.journal.tail.caught_up()
        async with self.writer.lock(f"loop.{name}") as lock:
            await lock.wait_until_folded()
            creates = type(command) is Start
            loop = self.journal.find(f"loop.{name}") if creates else self.journal.loop(name)
            if loop:
                await self.follow_ups.sweep(lock, loop)  # the sweeper may not have reached it yet
            if loop and isinstance(command, Stop):
                return await self._stop(lock, loop, command, context)
            if loop and isinstance(command, Interrupt):
                record = await self._interrupt(lock, loop, command, context)
            else:
                start = partial(Loop.start, self.journal.fleet, name, cast(Start, command))
                record = await lock.commit(context, partial(self._decide, command), start)
            if loop and record is None and getattr(command, "handover", False):
                await self.turns.tail.caught_up()
                if self.turns.awaited or await self.follow_ups.outdated(loop):
                    record = await lock.commit(context, Loop.hand_over)
            done = await self._reply(record or self.journal.loop(name).latest, record is not None)
            if isinstance(command, Start | Redefine) and command.revision:
                on = done.handle.definition
                return replace(
                    done, taken_back=on.revision in self.journal.fleet.taken_back(on.name)
                )
            return done

    def _decide(self, command: LoopCommand, loop: Loop) -> None:
        fleet = self.journal.fleet
        match command:
            case Change():
                batch = [item.item for item in command.changes]
                loop.change(fleet, batch, command.if_version, command.handover)
            case SetMode():
                loop.change(fleet, [ChangeMode(command.mode)], command.if_version, command.handover)
            case Restart():
                loop.restart(fleet, command)
            case Start():
                loop.start_again(fleet, command)
            case Redefine():
                loop.redefine(
                    fleet,
                    command.revision,
                    command.labels,
                    command.if_version,
                    command.force,
                    command.catalog_only,
                )
            case Label():
                loop.label(fleet, command)
            case Stop():
                loop.stop(fleet, command.if_version)
            case Interrupt():
                pass  # `_interrupt` decides this one, since it needs the open turns
            case _:
                assert_never(command)

    async def _interrupt(
        self, lock: AggregateLock, loop: Replayed[Loop], command: Interrupt, context: CommandContext
    ) -> Record[Any] | None:
        await self.turns.tail.caught_up()
        if command.outdated:
            turns = await self.follow_ups.outdated(loop)
        else:
            turns = self.follow_ups.interruptible(loop.latest.subject)
        if last := command.started_by:
            turns = [turn for turn in turns if turn.latest.started_at <= last]
        return await self.follow_ups.interrupt(lock, context, turns, command.outdated)

    async def _stop(
        self, lock: AggregateLock, replayed: Replayed[Loop], command: Stop, context: CommandContext
    ) -> LoopDone:
        version = replayed.latest.version
        stopping = await lock.commit(context, partial(self._decide, command))
        # The id of `stopped` derives from the command's, so that a resend finds both records.
        then = None
        if stopping:
            then = CommandContext.following(stopping, f"{stopping.commandid}/stopped")
            if stopping.version <= version:
                return await self._reply(await lock.first_attempt(replayed, then) or stopping, True)
        if context.dry_run:
            await self.turns.tail.caught_up()
            done = await self._reply(stopping or replayed.latest, stopping is not None)
            if stopping and not self.turns.book.open(stopping.subject):
                stopped = replace(done.handle, status="stopped", version=stopping.version + 1)
                return replace(done, handle=stopped)
            return done
        last = None
        # `stopping` is committed, so no failure here is a refusal: a timer will finish it.
        with suppress(TimeoutError, ChangeError, StoreFailed):
            async with asyncio.timeout(_FINISH_WAIT):
                last = await self.follow_ups.finish_stopping(lock, replayed, then)
        if context.in_doubt and not last and isinstance(replayed.latest.data, Stopped):
            last = replayed.latest  # another replica's timer was quicker
        return await self._reply(last or stopping or replayed.latest, stopping is not None)

    async def _reply(self, record: Record[Any], changed: bool) -> LoopDone:
        setting: Setting = record.data
        hidden_by = tuple(dict.fromkeys(setting.overridden.values())) if setting.own else ()
        loop = self.journal.replayed.get(record.aggregate)
        handle = await self.journal.past.handle_after(loop, record)
        handle = diverted(handle, self.journal.failovers.now)
        hidden_by += (handle.diverted_by.name,) if handle.diverted_by else ()
        return LoopDone(changed=changed, handle=handle, hidden_by=hidden_by)
