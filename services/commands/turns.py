"""Carries out the commands on turns."""

from dataclasses import dataclass

from ...domain import turn as rules
from ...domain.aggregate import require_version
from ...domain.loop import Loop
from ...domain.turn import Turn
from ...events.commands import TurnCommand, TurnEnd, TurnRenew, TurnStart
from ...events.errors import ChangeError, quoted
from ...events.loop import require_running
from ...events.replies import Done, LoopDone, TurnRenewal
from ...events.turn import TurnEnded, TurnStarted
from ..jetstream.clock import now
from ..state.journal_view import JournalView
from ..state.replayed import Replayed
from ..state.turns_view import TurnsView
from ..writing.command_context import CommandContext
from ..writing.follow_ups import FollowUps
from ..writing.turn_writer import TurnWriter
from ..writing.writer import Writer


@dataclass
class TurnCommands:
    journal: JournalView
    turns: TurnsView
    writer: Writer
    follow_ups: FollowUps
    turn_writer: TurnWriter

    async def start(self, name: str, command: TurnStart, context: CommandContext) -> LoopDone:
        """Appends the turn, then reads the loop again. Adoption and `stop` do the reverse.

        So of a turn and a change that race, at least one sees the other. One new pin is enough:
        whatever commits after the second read finds this turn open.
        """
        loop, past = await self._fresh(name), self.journal.past
        if known := self.turns.book.find(name, command.turn):
            return await self._started_before(loop, known, command, context)
        context.check_deadline()
        if command.stale is None and loop.aggregate.next_step(self.journal.fleet):
            async with self.writer.lane(f"loop.{name}") as lane:
                await self.follow_ups.sweep(lane, loop)
        handle = await past.handle_at(loop, (command.stale or loop.latest).version)
        started = rules.start(command, handle, await past.digest_at(loop, handle.version), now())
        require_version(name, loop.latest.version, command.if_version)
        await self.turn_writer.append(name, started, context)
        if command.stale is None:
            await self.journal.tail.caught_up()
            if loop.latest.version != handle.version:
                return await self._pin_again(loop, started, context)
        return LoopDone(changed=True, handle=handle)

    async def renew(self, name: str, command: TurnRenew, context: CommandContext) -> TurnRenewal:
        """An interrupted turn's lease runs out, so an agent cannot ignore it for long."""
        loop = await self._fresh(name)
        turn, resent = await self._find(loop, command, context)
        interrupted = (name, command.turn) in self.journal.interrupted
        lapsed = not turn.is_open(now())
        if resent or interrupted or lapsed:
            return TurnRenewal(changed=resent, interrupted=interrupted, lapsed=lapsed)
        await self.turn_writer.append(name, renewed := turn.renewed(now()), context)
        if (late := turn.renewed(now())).stale != renewed.stale:  # it lapsed while we appended
            await self.turn_writer.append(name, late, context)
        return TurnRenewal(changed=True, interrupted=False)

    async def end(self, name: str, command: TurnEnd, context: CommandContext) -> Done:
        await self.turns.tail.caught_up()
        loop = self.journal.replayed.get(f"loop.{name}")
        if loop is None or command.if_version is not None:
            loop = await self._fresh(name)
        if command.outcome == "withdrawn" and not self.turns.book.find(name, command.turn):
            ended = rules.forestall(command.turn, loop.latest.version, loop.digest, now())
        else:
            turn, resent = await self._find(loop, command, context)
            if turn.ended:
                return Done(changed=resent)
            ended = turn.end(command, now())
        await self.turn_writer.append(name, ended, context)
        return Done(changed=True)

    async def _fresh(self, name: str) -> Replayed[Loop]:
        for ticket in self.journal.tail.caught_up(), self.turns.tail.caught_up():
            await ticket
        return self.journal.loop(name)

    async def _find(
        self, loop: Replayed[Loop], command: TurnCommand, context: CommandContext
    ) -> tuple[Turn, bool]:
        """The turn, and whether this is a resend, which no deadline or version refuses."""
        name = loop.latest.subject
        if (turn := await self.turns.find(name, command.turn)) is None:
            message = f"{name} has no turn {quoted(command.turn)}"
            raise ChangeError("unknown_turn", message, field="turn")
        if context.is_resend_of(turn.first) or context.is_resend_of(turn.last):
            return turn, True
        context.check_deadline()
        require_version(name, loop.latest.version, command.if_version)
        return turn, False

    async def _started_before(
        self, loop: Replayed[Loop], turn: Turn, command: TurnStart, context: CommandContext
    ) -> LoopDone:
        turn.require_same_start(command, resent := context.is_resend_of(turn.first), now())
        await self.journal.tail.caught_up()  # its pin may be newer than our first look
        pin = turn.latest
        if (
            turn.is_open(now())
            and isinstance(pin, TurnStarted)
            and await self._was_overtaken(loop, turn, pin)
        ):
            return await self._pin_again(loop, pin, context)
        return LoopDone(changed=resent, handle=await self.journal.past.handle_at(loop, pin.version))

    async def _was_overtaken(self, loop: Replayed[Loop], turn: Turn, pin: TurnStarted) -> bool:
        """Whether a change was stored ahead of the turn, unseen by an attempt that then died."""
        if pin.stale or pin.repinned or pin.version >= loop.latest.version:
            return False
        change = await self.journal.stream.get(loop.positions[pin.version])
        return change.time <= (await self.turns.stream.get(turn.position)).time

    async def _pin_again(
        self, loop: Replayed[Loop], started: TurnStarted, context: CommandContext
    ) -> LoopDone:
        handle, context.deadline = loop.handle, None
        await self.turn_writer.append(
            handle.id, again := rules.pin_again(started, handle, loop.digest, now()), context
        )
        if isinstance(again, TurnEnded):
            context.in_doubt = False
            require_running(handle.id, handle.status)
        return LoopDone(changed=True, handle=handle)
