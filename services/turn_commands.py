"""Carries out the commands on turns."""

from datetime import timedelta

from ..domain.aggregate import require_version
from ..events.commands import TurnCommand, TurnEnd, TurnRenew, TurnStart
from ..events.errors import ChangeError, quoted
from ..events.loop import require_running
from ..events.replies import Done, LoopDone, TurnRenewal
from ..events.turn import TurnEnded, TurnRenewed, TurnStarted
from ..projections.turns import Turn, state_of
from .clock import now
from .journal import Journal
from .stamp import Stamp
from .steward import Steward
from .trail import Trail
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
        handle = await self._journal.handle_at(trail, (command.stale or trail.latest).version)
        require_running(loop, handle.status)
        require_version(loop, trail.latest.version, command.if_version)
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
        trail = await self._fresh(loop)
        turn = await self._find(loop, command)
        resent = _check(trail, turn, command, stamp)
        interrupted = (loop, command.turn) in self._journal.interrupted
        lapsed = not turn.is_open(now())
        if resent or interrupted or lapsed:
            return TurnRenewal(changed=resent, interrupted=interrupted, lapsed=lapsed)
        state = state_of(turn.latest, expires_at=now() + timedelta(seconds=turn.latest.lease))
        await self._turns.append(loop, TurnRenewed(**state), stamp)
        if not (turn.is_open(now()) or turn.latest.stale):
            # It lapsed while we appended, so adoption may have been reported without it.
            state["stale"] = True
            await self._turns.append(loop, TurnRenewed(**state), stamp)
        return TurnRenewal(changed=True, interrupted=False)

    async def end(self, loop: str, command: TurnEnd, stamp: Stamp) -> Done:
        await self._turns.follower.caught_up()
        trail = self._journal.trails.get(f"loop.{loop}")
        if trail is None or command.if_version is not None:
            trail = await self._fresh(loop)
        if command.outcome == "withdrawn" and not self._turns.book.find(loop, command.turn):
            return await self._forestall(trail, command, stamp)
        turn = await self._find(loop, command)
        resent = _check(trail, turn, command, stamp)
        if isinstance(turn.latest, TurnEnded):
            return Done(changed=resent)
        ran = isinstance(turn.latest, TurnRenewed) or command.served_model or command.usage
        ended = TurnEnded(
            **state_of(turn.latest, stale=turn.latest.stale or not turn.is_open(now())),
            outcome="failed" if ran and command.outcome == "withdrawn" else command.outcome,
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

    async def _find(self, loop: str, command: TurnCommand) -> Turn:
        turn = await self._turns.find(loop, command.turn)
        if turn is None:
            message = f"{loop} has no turn {quoted(command.turn)}"
            raise ChangeError("unknown_turn", message, field="turn")
        return turn

    async def _forestall(self, trail: Trail, command: TurnEnd, stamp: Stamp) -> Done:
        """Ends a turn whose start has not arrived, so that the start opens nothing if it does."""
        moment = now()
        ended = TurnEnded(
            turn=command.turn,
            version=trail.latest.version,
            record_hash=trail.digest,
            lease=0,
            started_at=moment,
            expires_at=moment,
            stale=False,
            outcome="withdrawn",
            ended_at=moment,
        )
        await self._turns.append(trail.latest.subject, ended, stamp)
        return Done(changed=True)

    async def _started_before(
        self, trail: Trail, turn: Turn, command: TurnStart, stamp: Stamp
    ) -> LoopDone:
        resent, is_open = stamp.is_resend_of(turn.first), turn.is_open(now())
        if turn.withdrawn or not (resent or command.stale or is_open):
            message = f"turn {quoted(command.turn)} is over; give each turn a new id"
            raise ChangeError("turn_ended", message, field="turn")
        await self._journal.follower.caught_up()  # its pin may be newer than our first look
        pin = turn.latest
        if is_open and isinstance(pin, TurnStarted) and await self._was_overtaken(trail, turn, pin):
            return await self._pin_again(trail, pin, stamp)
        return LoopDone(changed=resent, handle=await self._journal.handle_at(trail, pin.version))

    async def _was_overtaken(self, trail: Trail, turn: Turn, pin: TurnStarted) -> bool:
        """Whether a change was stored ahead of the turn, unseen by an attempt that then died."""
        if pin.stale or pin.repinned or pin.version >= trail.latest.version:
            return False
        change = await self._journal.stream.get(trail.positions[pin.version])
        return change.time <= (await self._turns.stream.get(turn.position)).time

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


def _check(trail: Trail, turn: Turn, command: TurnCommand, stamp: Stamp) -> bool:
    """True for a resend, which no deadline or version refuses."""
    if stamp.is_resend_of(turn.first) or stamp.is_resend_of(turn.last):
        return True
    stamp.check_deadline()
    require_version(trail.latest.subject, trail.latest.version, command.if_version)
    return False
