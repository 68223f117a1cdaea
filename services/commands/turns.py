"""Carries out the commands on turns."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...domain import turn as rules
from ...domain.aggregate import require_version
from ...domain.diversion import diverted, is_handed_over
from ...domain.lease import TurnKey, renew
from ...domain.loop import Loop
from ...domain.offline import offline_handle
from ...domain.turn import Turn
from ...events.commands import OneEnd, TurnCommand, TurnEnd, TurnRenew, TurnStart
from ...events.errors import ChangeError, quoted
from ...events.loop import Handle, require_running
from ...events.replies import Done, LeaseRenewal, LoopDone, TurnRenewal
from ...events.turn import TurnEnded, TurnStarted
from ...events.turn_ids import made_at
from ...projections.live.replayed import Replayed
from ..jetstream.clock import now
from ..jetstream.stream import PAUSE, Conflict
from ..state.list_prices import load_list_prices
from ..state.paging import fitting
from ..state.view_reader import ViewReader
from ..writing.command_context import CommandContext
from ..writing.failovers import Failovers
from ..writing.follow_ups import FollowUps
from ..writing.turn_writer import append_turn, append_turns, restate_if_forgotten
from .limit_checks import LimitChecks


@dataclass
class TurnCommands(ViewReader):
    follow_ups: FollowUps
    failovers: Failovers
    limits: LimitChecks
    _ending: set[TurnKey] = field(default_factory=set)

    async def start(self, name: str, command: TurnStart, context: CommandContext) -> LoopDone:
        """Appends the turn, then reads the loop again, and pins the new version if it changed.

        A change commits first and reads the open turns second. So when the two race, at least one
        sees the other. Any change after our second read finds this turn open.
        """
        is_plain = not (command.stale or command.continues or command.fallback)
        if is_plain and self._may_guess(command) and made_at(command.turn):
            with suppress(Conflict):
                return await self._start(name, command, context, is_guess=True)
        await self._fresh(name)
        return await self._start(name, command, context, is_guess=False)

    async def renew(
        self, name: str, command: TurnRenew, context: CommandContext
    ) -> TurnRenewal | LeaseRenewal:
        if command.turn is None:
            return await self._renew_lease(command, context)
        loop = await self._fresh(name)
        turn, resent = await self._find(loop, command.turn, context)
        # An interrupted turn is not renewed, so an agent cannot ignore the interrupt for long.
        interrupted = (name, command.turn) in self.journal.interrupted
        renews = turn.is_open and not (resent or interrupted)
        if renews:
            await append_turn(self.turns, name, turn.renewed(now()), context)
        return TurnRenewal(
            changed=resent or renews,
            interrupted=interrupted,
            lapsed=not turn.is_open,
            handover=await self._is_handed_over(loop, turn),
        )

    async def end(self, name: str, command: TurnEnd, context: CommandContext) -> Done:
        """Records this end and the others that come with it, or none of them."""
        ends = {(it.loop, it.end.turn): it.end for it in command.others}
        ends[name, command.turn] = command
        while not self._ending.isdisjoint(ends):  # a resend then finds the turns ended
            await asyncio.sleep(PAUSE / 10)
        self._ending.update(ends)
        try:
            if self._may_guess(command) and all(self.turns.book.find(*key) for key in ends):
                with suppress(Conflict, ChangeError):
                    return await self._end(ends, context, is_guess=True)
            await self.turns.tail.caught_up()
            return await self._end(ends, context, is_guess=False)
        finally:
            self._ending.difference_update(ends)

    def _may_guess(self, command: TurnCommand) -> bool:
        """Whether to decide on the views as they are, which spares a lone turn two round trips.

        The record is then stored only as the stream's next, which proves that the turns were fresh.
        The journal is read again after a start in any case. A guess never refuses anything.
        """
        is_unconditional = command.if_version is None and not command.dry_run
        return self.turns.bundler.may_follow(self.turns.tail.position) and is_unconditional

    async def _start(
        self, name: str, command: TurnStart, context: CommandContext, is_guess: bool
    ) -> LoopDone:
        seen, read = self.turns.tail.position, self.journal.tail.position
        try:
            loop = self.journal.loop(name)
            context.admit()
            if known := await self.turns.find(name, command.turn):
                if is_guess:
                    raise Conflict
                return await self._started_before(loop, known, command, context, seen)
            started, handle = await self._decide_start(loop, command, context)
        except ChangeError:
            if is_guess:
                raise Conflict from None
            raise
        await append_turn(self.turns, name, started, context, seen, as_next=is_guess)
        if command.stale is None:
            await self.journal.tail.caught_up()
            await self.follow_ups.sweep_if_behind(loop := self.journal.loop(name))
            is_read = read == self.journal.tail.position
            if not (is_read or await self._still_gets(loop, handle, command, context)):
                return await self._pin_again(loop, started, command, context, seen)
        return await self.limits.answer(handle, command, context.actor)

    async def _decide_start(
        self, loop: Replayed[Loop], command: TurnStart, context: CommandContext
    ) -> tuple[TurnStarted, Handle]:
        name, past = loop.latest.subject, self.journal.past
        context.check_deadline()
        if (stale := command.stale) and (revision := stale.definition):
            _, definition = self.journal.fleet.definition(revision.name, revision.revision)
            handle, pin = offline_handle(name, revision, definition, stale.mode, now()), ""
        else:
            if stale is None:
                await self._bring_up_to_date(loop, command, context)
            handle = await past.handle_at(loop, (stale or loop.latest).version)
            pin = await past.digest_at(loop, handle.version)
        await self.limits.prepare(handle)
        require_running(name, handle.status)
        require_version(name, loop.latest.version, command.if_version)
        handle = self._granted(handle, command)
        self._require_progress(loop, handle, command)
        started = rules.start(command, handle, pin, now())
        if command.continues:
            started = rules.in_run_of(started, await self.turns.find(name, command.continues))
        return started, handle

    async def _still_gets(
        self, loop: Replayed[Loop], handle: Handle, command: TurnStart, context: CommandContext
    ) -> bool:
        """Whether a start would be given the same Handle, now that the journal has grown."""
        with suppress(ChangeError):  # `_pin_again` then raises it, and withdraws the turn
            await self.limits.prepare(handle)
            context.admit()
            is_same = loop.latest.version == handle.version
            return is_same and self._granted(loop.handle, command).runs_like(handle)
        return False

    async def _end(
        self, ends: dict[TurnKey, OneEnd], context: CommandContext, is_guess: bool
    ) -> Done:
        seen, events, is_resend = self.turns.tail.position, [], False
        for (name, id), command in ends.items():
            loop = self.journal.replayed.get(f"loop.{name}")
            if loop is None or command.if_version is not None:
                loop = await self._fresh(name)
            if command.outcome == "withdrawn" and not await self.turns.find(name, id):
                events.append((name, rules.forestall(id, loop.latest.version, loop.digest, now())))
                continue
            turn, resent = await self._find(loop, id, context)
            is_resend |= resent
            if not turn.ended:
                if turn.lapsed and turn.spent:
                    await restate_if_forgotten(self.turns, turn, context)
                events.append((name, await self._decide_end(loop, turn, command)))
        if events:
            await append_turns(self.turns, events, context, seen, as_next=is_guess)
        return Done(changed=bool(events) or is_resend)

    async def _decide_end(self, loop: Replayed[Loop], turn: Turn, command: OneEnd) -> TurnEnded:
        model = pinned = None
        with suppress(ChangeError):  # the journal may have lost what it pinned
            pinned = await self._setting_of(loop, turn)
            model = pinned.model
            if turn.latest.fallback and pinned.version:
                pinned = await self.journal.past.handle_at(loop, pinned.version)
        is_priced_here = command.requests or command.usage or command.served_model
        if model and model.price is None and is_priced_here and not command.spend:
            await load_list_prices()
        return turn.end(command, now(), model, pinned)

    def _granted(self, handle: Handle, command: TurnStart) -> Handle:
        """Diverts the Handle of a starting turn. A stale one says itself what diverted it."""
        if command.stale:
            by = command.stale.diverted_by
            if by and not (
                self.journal.failovers.holds(by, handle) or self.journal.limits.holds(by)
            ):
                message = f"no record {quoted(by.record)} diverts a turn in that way"
                raise ChangeError("bad_request", message, field="stale.diverted_by")
            return handle.diverted(by) if by else handle
        is_new_run = not (command.continues or command.fallback)
        handle = diverted(handle, self.journal.failovers.now, command.turn if is_new_run else None)
        return self.limits.over(handle, command)

    def _require_progress(self, loop: Replayed[Loop], handle: Handle, command: TurnStart) -> None:
        """Refuses to move a run of our own client to where it already is.

        That client has missed a failover's record, and would otherwise ask again without end.
        """
        if command.continues and not (command.fallback or command.stale) and made_at(command.turn):
            before = self.turns.book.find(handle.id, command.continues)
            is_same_version = before and before.latest.version == handle.version
            if before and is_same_version and before.latest.runs_on(loop.handle).runs_like(handle):
                message = f"turn {quoted(command.continues)} already runs on this setting"
                raise ChangeError("version_conflict", message, field="continues")

    async def _bring_up_to_date(
        self, loop: Replayed[Loop], command: TurnStart, context: CommandContext
    ) -> None:
        """Applies pending overrides. A new run may also be picked to try a failed model again."""
        await self.follow_ups.sweep_if_behind(loop)
        is_new_run = command.continues is None and not command.dry_run
        if is_new_run and self.failovers.trials_due and loop.aggregate.status == "running":
            host = command.host or rules.client_of(context.actor, command.lease_id)
            await self.failovers.offer_trial(self.journal.current(loop), host)
            await self.follow_ups.sweep_if_behind(loop)

    async def _renew_lease(self, command: TurnRenew, context: CommandContext) -> LeaseRenewal:
        assert command.lease_id is not None
        context.check_deadline()
        position = await append_turn(self.turns, command.lease_id, renew(command, now()), context)
        await self.turns.tail.reached(position)
        lease = self.turns.book.clients.get((context.actor, command.lease_id))
        lapsed = (turn for _, turn in lease.lapsed) if lease else ()
        return LeaseRenewal(
            changed=True,
            open_turns=len(lease.open) if lease else 0,
            lapsed_turns=fitting(lapsed, sys.maxsize)[0],
        )

    async def _setting_of(self, loop: Replayed[Loop], turn: Turn) -> Handle:
        if turn.latest.version > loop.latest.version:
            await self.journal.tail.caught_up()
        return await self.journal.past.pinned_by(loop, turn.latest)

    async def _is_handed_over(self, loop: Replayed[Loop], turn: Turn) -> bool:
        asked = loop.aggregate.handover_version > turn.latest.version
        if not (asked or self.journal.failovers.now.active or self.journal.limits.now.digest):
            return False
        runs_on, wanted = await self._setting_of(loop, turn), self.journal.current(loop)
        if await self.limits.bars(runs_on):
            return True
        wanted = self.limits.diverted(wanted)
        is_diverted = is_handed_over(runs_on, turn.latest.chose_model, wanted)
        return is_diverted or (asked and not wanted.runs_like(runs_on))

    async def _fresh(self, name: str) -> Replayed[Loop]:
        for ticket in self.journal.tail.caught_up(), self.turns.tail.caught_up():
            await ticket
        return self.journal.loop(name)

    async def _find(
        self, loop: Replayed[Loop], id: str, context: CommandContext
    ) -> tuple[Turn, bool]:
        """Returns the turn, and whether the command is a resend. A resend skips the checks."""
        name = loop.latest.subject
        if (turn := await self.turns.find(name, id)) is None:
            raise ChangeError("unknown_turn", f"{name} has no turn {quoted(id)}", field="turn")
        if context.is_resend_of(turn.first) or context.is_resend_of(turn.last):
            return turn, True
        turn.require_actor(context.actor)
        context.check_deadline()
        require_version(name, loop.latest.version, context.if_version)
        return turn, False

    async def _started_before(
        self,
        loop: Replayed[Loop],
        turn: Turn,
        command: TurnStart,
        context: CommandContext,
        seen: int,
    ) -> LoopDone:
        turn.require_same_start(command, resent := context.is_resend_of(turn.first))
        turn.require_actor(context.actor)
        if revived := bool(turn.lapsed and command.stale and not resent):
            again = turn.renewed(now(), lease_id=command.lease_id)
            await append_turn(self.turns, loop.latest.subject, again, context)
        await self.journal.tail.caught_up()  # it may have pinned a version that we lack
        pin = turn.latest
        if isinstance(pin, TurnStarted) and await self._was_overtaken(loop, turn, pin):
            return await self._pin_again(loop, pin, command, context, seen)
        past = self.journal.past
        is_whole = pin.setting or pin.diverted_by
        handle = await (
            past.pinned_by(loop, pin) if is_whole else past.handle_at(loop, pin.version)
        )
        done = await self.limits.answer(handle, command, context.actor)
        return replace(done, changed=resent or revived)

    async def _was_overtaken(self, loop: Replayed[Loop], turn: Turn, pin: TurnStarted) -> bool:
        """Whether an open turn missed an earlier change, as its start died before checking."""
        if not turn.is_open or pin.stale or pin.repinned or pin.version >= loop.latest.version:
            return False
        change = await self.journal.stream.get(loop.positions[pin.version])
        return change.time <= (await self.turns.records.get(turn.position)).time

    async def _pin_again(
        self,
        loop: Replayed[Loop],
        started: TurnStarted,
        command: TurnStart,
        context: CommandContext,
        seen: int,
    ) -> LoopDone:
        context.deadline = None
        try:
            context.admit()
            handle = self._granted(loop.handle, command)
            again = rules.pin_again(started, command.fallback, handle, loop.digest)
        except ChangeError:
            withdrawn = rules.withdraw(started, now())
            await append_turn(self.turns, loop.latest.subject, withdrawn, context, seen)
            context.in_doubt = False
            raise
        await append_turn(self.turns, handle.id, again, context, seen)
        return await self.limits.answer(handle, command, context.actor)
