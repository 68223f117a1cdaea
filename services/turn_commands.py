"""Carries out the commands on turns."""

from datetime import timedelta

from ..domain.aggregate import require_version
from ..events.commands import TurnCommand, TurnEnd, TurnRenew, TurnStart
from ..events.errors import ChangeError, quoted
from ..events.loop import require_running
from ..events.replies import Done, LoopDone, TurnRenewal
from ..events.turn import TurnEnded, TurnRenewed, TurnStarted
from ..events.value import now
from ..projections.turns import Turn, state_of
from .journal import Journal, Trail
from .stamp import Stamp
from .steward import Steward
from .turn_log import TurnLog
from .writer import Writer


class TurnCommands:
    def __init__(self, journal: Journal, turns: TurnLog, writer: Writer, steward: Steward) -> None:
        self._journal = journal
        self._turns = turns
        self._writer = writer
        self._steward = steward

    async def start(self, loop: str, command: TurnStart, stamp: Stamp) -> LoopDone:
        """Appends the turn, then reads the loop again. Adoption and `stop` do the reverse.

        So of a turn and a change that race, at least one sees the other. One new pin is enough:
        whatever commits after the second read finds this turn open.
        """
        trail = await self._fresh(loop)
        if known := self._turns.book.find(loop, command.turn):
            return await self._started_before(trail, known, command, stamp)
        stamp.check_deadline()
        if command.stale is None and self._steward.due_step(trail):
            async with self._writer.lane(f"loop.{loop}") as lane:
                await self._steward.align(lane, trail)
        require_version(loop, trail.latest.version, command.if_version)
        if command.stale:
            handle = await self._journal.handle_at(trail, command.stale.version)
        else:
            handle = trail.handle
            require_running(loop, handle.status)
        started = TurnStarted(
            turn=command.turn,
            version=handle.version,
            record_hash=await self._journal.digest_at(trail, handle.version),
            lease=command.lease,
            started_at=command.stale.started_at if command.stale else now(),
            expires_at=now() + timedelta(seconds=command.lease),
            stale=command.stale is not None,
            trace_id=command.trace_id,
        )
        await self._turns.append(loop, started, stamp)
        if command.stale is None:
            await self._journal.follower.caught_up()
            if trail.latest.version != handle.version:
                return await self._pin_again(trail, started, stamp)
        return LoopDone(changed=True, handle=handle)

    async def renew(self, loop: str, command: TurnRenew, stamp: Stamp) -> TurnRenewal:
        """An interrupted turn's lease runs out, so an agent cannot ignore it for long."""
        turn = await self._find(await self._fresh(loop), command, stamp)
        interrupted = (loop, command.turn) in self._journal.interrupted
        lapsed = not turn.is_open(now())
        if not (interrupted or lapsed):
            state = state_of(turn.latest, expires_at=now() + timedelta(seconds=turn.latest.lease))
            await self._turns.append(loop, TurnRenewed(**state), stamp)
        return TurnRenewal(
            changed=not (interrupted or lapsed), interrupted=interrupted, lapsed=lapsed
        )

    async def end(self, loop: str, command: TurnEnd, stamp: Stamp) -> Done:
        await self._turns.follower.caught_up()
        trail = self._journal.sound_loop(loop)
        if trail is None or command.if_version is not None:
            trail = await self._fresh(loop)
        turn = await self._find(trail, command, stamp)
        if isinstance(turn.latest, TurnEnded):
            return Done(changed=turn.last_command_id == stamp.command_id)
        ended = TurnEnded(
            **state_of(turn.latest, stale=turn.latest.stale or not turn.is_open(now())),
            outcome=command.outcome,
            ended_at=command.ended_at or now(),
            served_model=command.served_model,
            sent_effort=command.sent_effort,
            usage=command.usage,
        )
        await self._turns.append(loop, ended, stamp)
        return Done(changed=True)

    async def _fresh(self, loop: str) -> Trail:
        tickets = self._journal.follower.caught_up(), self._turns.follower.caught_up()
        for ticket in tickets:
            await ticket
        return self._journal.loop(loop)

    async def _find(self, trail: Trail, command: TurnCommand, stamp: Stamp) -> Turn:
        loop = trail.latest.subject
        # A withdrawal follows its start closely, and often has none: spare the search.
        withdrawal = isinstance(command, TurnEnd) and command.outcome == "withdrawn"
        turn = (
            self._turns.book.find(loop, command.turn)
            if withdrawal
            else await self._turns.find(loop, command.turn)
        )
        if turn is None:
            raise ChangeError(
                "unknown_turn", f"{loop} has no turn {quoted(command.turn)}", field="turn"
            )
        if turn.last_command_id != stamp.command_id:
            stamp.check_deadline()
            require_version(loop, trail.latest.version, command.if_version)
        return turn

    async def _started_before(
        self, trail: Trail, turn: Turn, command: TurnStart, stamp: Stamp
    ) -> LoopDone:
        resent = turn.first_command_id == stamp.command_id
        withdrawn = isinstance(turn.latest, TurnEnded) and turn.latest.outcome == "withdrawn"
        if withdrawn or not (resent or command.stale or turn.is_open(now())):
            message = f"turn {quoted(command.turn)} is over; give each turn a new id"
            raise ChangeError("turn_ended", message, field="turn")
        await self._journal.follower.caught_up()  # its pin may be newer than our first look
        return LoopDone(
            changed=resent, handle=await self._journal.handle_at(trail, turn.latest.version)
        )

    async def _pin_again(self, trail: Trail, started: TurnStarted, stamp: Stamp) -> LoopDone:
        handle, stamp.deadline = trail.handle, None
        if handle.status != "running":
            withdrawn = TurnEnded(**state_of(started), outcome="withdrawn", ended_at=now())
            await self._turns.append(handle.id, withdrawn, stamp)
            stamp.in_doubt = False
            require_running(handle.id, handle.status)
        state = state_of(started, version=handle.version, record_hash=trail.digest)
        await self._turns.append(handle.id, TurnStarted(**state, repinned=True), stamp)
        return LoopDone(changed=True, handle=handle)
