"""Carries out the commands on loops."""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ..domain.loop import Loop
from ..events import commands
from ..events.commands import ChangeMode
from ..events.errors import ChangeError
from ..events.loop import Setting, Stopped
from ..events.record import Event, Record
from ..events.replies import LoopDone
from .clock import now
from .journal import Journal
from .stamp import Stamp
from .steward import Steward
from .stream import StoreFailed
from .trail import Trail
from .turn_log import TurnLog
from .writer import Lane, Writer

LoopCommand = (
    commands.Start
    | commands.SetMode
    | commands.Change
    | commands.Redefine
    | commands.Stop
    | commands.Interrupt
)

_FINISH_WAIT = 2.0


class LoopCommands:
    def __init__(self, journal: Journal, turns: TurnLog, writer: Writer, steward: Steward) -> None:
        self._journal = journal
        self._turns = turns
        self._writer = writer
        self._steward = steward

    async def carry_out(self, name: str, command: LoopCommand, stamp: Stamp) -> LoopDone:
        fresh = self._journal.follower.caught_up()
        async with self._writer.lane(f"loop.{name}") as lane:
            await fresh
            await lane.settled()
            first_start = type(command) is commands.Start
            trail = self._journal.find(f"loop.{name}") if first_start else self._journal.loop(name)
            if trail:
                await self._steward.align(lane, trail)  # the sweep may not have come by yet
            if trail and isinstance(command, commands.Stop):
                return await self._stop(lane, trail, command, stamp)
            if trail and isinstance(command, commands.Interrupt):
                record = await self._interrupt(lane, trail, command, stamp)
            else:
                record = await lane.commit(stamp, lambda t: self._decide(name, t, command))
            return await self._reply(record or self._journal.loop(name).latest, record is not None)

    def _decide(self, name: str, trail: Trail | None, command: LoopCommand) -> Event | None:
        fleet = self._journal.fleet
        if trail is None:
            assert isinstance(command, commands.Start)
            return Loop.start(fleet, name, command).collect()
        loop = trail.loop()
        match command:
            case commands.Change():
                loop.change(fleet, [item.item for item in command.changes], command.if_version)
            case commands.SetMode():
                loop.change(fleet, [ChangeMode(command.mode)], command.if_version)
            case commands.Restart():
                loop.restart(fleet, command)
            case commands.Start():
                loop.start_again(fleet, command)
            case commands.Redefine():
                loop.redefine(
                    fleet, command.revision, command.labels, command.if_version, command.force
                )
            case commands.Stop():
                loop.stop(fleet, command.if_version)
        return loop.collect()

    async def _interrupt(
        self, lane: Lane, trail: Trail, command: commands.Interrupt, stamp: Stamp
    ) -> Record[Any] | None:
        await self._turns.follower.caught_up()
        if command.outdated:
            turns = await self._steward.outdated(trail)
        else:
            turns = self._steward.interruptible(trail.latest.subject)
        return await lane.commit(stamp, self._steward.interrupting(turns, command.if_version))

    async def _stop(
        self, lane: Lane, trail: Trail, command: commands.Stop, stamp: Stamp
    ) -> LoopDone:
        name, version = trail.latest.subject, trail.latest.version
        stopping = await lane.commit(stamp, lambda t: self._decide(name, t, command))
        # An id made from the first lets a resend find `stopped` too, and give the same reply.
        second = Stamp.following(stopping, f"{stopping.commandid}/stopped") if stopping else None
        if stopping and second and stopping.version <= version:
            return await self._reply(await lane.first_attempt(trail, second) or stopping, True)
        if stamp.dry_run:
            await self._turns.follower.caught_up()
            done = await self._reply(stopping or trail.latest, stopping is not None)
            if stopping and not self._turns.book.open(stopping.subject, now()):
                stopped = replace(done.handle, status="stopped", version=stopping.version + 1)
                return replace(done, handle=stopped)
            return done
        last = None
        # `stopping` is committed, so no failure here is a refusal: the chores will finish it.
        with suppress(TimeoutError, ChangeError, StoreFailed):
            async with asyncio.timeout(_FINISH_WAIT):
                last = await self._steward.finish_stopping(lane, trail, second)
        if stamp.in_doubt and not last and isinstance(trail.latest.data, Stopped):
            last = trail.latest  # another replica's chore was quicker
        return await self._reply(last or stopping or trail.latest, stopping is not None)

    async def _reply(self, record: Record[Any], changed: bool) -> LoopDone:
        setting: Setting = record.data
        hidden_by = tuple(dict.fromkeys(setting.overridden.values())) if setting.own else ()
        handle = await self._journal.handle_after(record)
        return LoopDone(changed=changed, handle=handle, hidden_by=hidden_by)
