"""The live view of a loop, with the commands that steer it."""

import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import TypedDict, Unpack

from msgspec.structs import asdict, replace

from ..domain.choices import KeyLabels
from ..events import commands
from ..events.commands import DEFAULT_LEASE, ChangeItem, Command, WireItem
from ..events.errors import ChangeError, LoopsteerError
from ..events.loop import Handle
from ..events.queries import GetHandle, ListTurns
from ..events.replies import HandleReply, LoopDone, TurnsPage
from ..wording.loops import taken_back
from ..wording.values import awaiting
from .adoption import NotAdopted, ask_until, check_wait
from .caller import Caller
from .live_handle import LiveHandle
from .records.feed import Feed
from .turns.keeper import TurnKeeper
from .turns.run import Run, running
from .turns.turn import Turn


class Options(TypedDict, total=False):
    """What any command may add. The client makes a command id and a deadline if none is given."""

    reason: str | None
    if_version: int | None
    if_preview: str | None  # the `preview` of a dry run's reply
    dry_run: bool
    force: bool
    propose: bool  # the reply then has the `proposal`, and is otherwise that of a dry run
    emergency: bool
    command_id: str | None
    deadline: datetime | None


class Controller(LiveHandle):
    """A live Handle, with the loop's commands and turns.

    Commands raise ChangeError if refused, and OutcomeUnknown if nobody can tell. `wait` is the
    seconds to wait until no turn runs on an older version; past them, NotAdopted is raised.
    """

    def __init__(self, feed: Feed, caller: Caller, turns: TurnKeeper) -> None:
        super().__init__(feed)
        self._caller = caller
        self._turns = turns

    def turn(
        self,
        *,
        lease: float = DEFAULT_LEASE,
        trace_id: str | None = None,
        max_stale: float | None = None,
    ) -> AbstractAsyncContextManager[Turn]:
        """Pins the latest setting for the block. Raises TurnInterrupted if it is interrupted.

        If this process dies, the turn counts as open for `lease` seconds at most.
        """
        return running(partial(self._run, lease, trace_id, max_stale), attrgetter("turn"))

    def run(
        self,
        *,
        lease: float = DEFAULT_LEASE,
        trace_id: str | None = None,
        max_stale: float | None = None,
        key_labels: KeyLabels | None = None,
        small_model: bool = False,
    ) -> AbstractAsyncContextManager[Run]:
        """As `turn`, but it can go on in further turns, by a handover or a fallback.

        `key_labels` is how an adapter says which models it can call, and with which of its keys.
        With `small_model`, the run takes that of the loop's catalog entry, if there is one.
        """
        small = self.current.small if small_model else None
        fallback = small.model_alias if small else None
        make = partial(self._run, lease, trace_id, max_stale, key_labels, fallback, reached=())
        return running(make, lambda run: run)

    def _run(
        self,
        lease: float,
        trace_id: str | None,
        max_stale: float | None,
        key_labels: KeyLabels | None = None,
        fallback: str | None = None,
        reached: tuple[()] | None = None,
    ) -> Run:
        keeper = self._turns
        wanted = commands.TurnStart(
            turn="-",
            lease=lease,
            lease_id=keeper.lease.id,
            trace_id=trace_id,
            host=keeper.host,
            fallback=fallback,
            reached=reached,
        )
        limit = keeper.max_stale if max_stale is None else max_stale
        return Run(keeper, self._feed, wanted, limit, key_labels)

    async def set_mode(
        self,
        mode: str,
        *,
        wait: float | None = None,
        interrupt: bool = False,
        handover: bool = False,
        **options: Unpack[Options],
    ) -> LoopDone:
        """Changes the mode, and takes its model and effort too. `""` is the base mode."""
        return await self._send(
            commands.SetMode(mode=mode, handover=handover, **options), wait, interrupt
        )

    async def change(
        self,
        *batch: ChangeItem,
        wait: float | None = None,
        interrupt: bool = False,
        handover: bool = False,
        **options: Unpack[Options],
    ) -> LoopDone:
        """Applies all of the batch or none.

        Of the runs on another setting, `interrupt` cancels each, and `handover` has each go on
        under the new one.
        """
        if not all(isinstance(item, ChangeItem) for item in batch):
            message = "give ChangeMode, ChangeModel and ChangeEffort items, as separate arguments"
            raise ChangeError("bad_request", message, field="changes")
        changes = [WireItem(**asdict(item)) for item in batch]
        return await self._send(
            commands.Change(changes=changes, handover=handover, **options), wait, interrupt
        )

    async def redefine(
        self,
        revision: int | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> LoopDone:
        """Moves to a revision of its definition, by default the one that a new loop would get."""
        return await self._send(
            commands.Redefine(revision=revision, labels=labels, **options), wait
        )

    async def label(self, labels: Mapping[str, str | None], **options: Unpack[Options]) -> LoopDone:
        """Sets these labels, and removes those that are None. The others stay."""
        return await self._send(commands.Label(labels=labels, **options), None)

    async def interrupt(
        self, *, outdated: bool = False, wait: float | None = None, **options: Unpack[Options]
    ) -> LoopDone:
        """Cancels the open turns; with `outdated`, only those on another setting."""
        return await self._send(commands.Interrupt(outdated=outdated, **options), wait)

    async def stop(self, *, wait: float | None = None, **options: Unpack[Options]) -> LoopDone:
        """Refuses new turns at once, and is `stopped` when the open ones have ended."""
        return await self._send(commands.Stop(**options), wait)

    async def interrupt_and_wait(
        self,
        done: LoopDone,
        wait: float | None,
        interrupt: bool = False,
        reason: str | None = None,
        emergency: bool = False,
    ) -> LoopDone:
        """Interrupts and waits, after a committed command. Any failure is raised as NotAdopted."""
        try:
            if interrupt:
                await self.interrupt(outdated=True, reason=reason, emergency=emergency)
            if wait is not None:
                done = replace(done, lapsed=await self._adopted(done.handle.version, wait))
                if done.handle.status == "stopping":
                    return replace(done, handle=await self._stopped())
        except LoopsteerError as error:
            what = f"{self.id} is at version {done.handle.version}, but then {error}"
            raise NotAdopted(what) from error
        return done

    async def _stopped(self) -> Handle:
        """Waits for the status `stopped`, which follows soon after the last turn ends."""
        ask = partial(self._caller.query, GetHandle(), HandleReply, self.id)
        reply = await ask_until(ask, lambda r: r.handle.status != "stopping", self._caller.timeout)
        if reply is None or reply.handle.status == "stopping":
            raise NotAdopted(f"{self.id} is still stopping")
        self._feed.learn(reply.handle)
        return reply.handle

    async def _adopted(self, version: int, wait: float) -> tuple[str, ...]:
        """Waits until no turn on an earlier version is open, and returns the lapsed ones."""
        ask = partial(
            self._caller.query, ListTurns(open=True, before_version=version), TurnsPage, self.id
        )
        page = await ask_until(ask, lambda page: not (page.turns or page.awaited), wait)
        stands = f"{self.id} is at version {version}"
        if page is None:
            raise NotAdopted(f"{stands}, and could not be asked about its turns")
        if turns := tuple(turn.turn for turn in page.turns):
            raise NotAdopted(f"{stands}, and has {len(turns)} open from before", turns)
        if page.awaited:
            raise NotAdopted(f"{stands}, and {awaiting(page.awaited)}")
        return page.lapsed

    async def _send(
        self, command: Command, wait: float | None, interrupt: bool = False
    ) -> LoopDone:
        check_wait(wait)
        check_interrupt(command, interrupt)
        done = await self._caller.command(self.id, command, LoopDone)
        if done.taken_back:
            logging.getLogger("loopsteer").warning("%s", taken_back(done.handle))
        if not command.takes_effect:
            return done
        self._feed.learn(done.handle)
        return await self.interrupt_and_wait(
            done, wait, interrupt, command.reason, command.emergency
        )


def check_interrupt(command: Command, interrupt: bool) -> None:
    if interrupt and getattr(command, "handover", False):
        raise ChangeError("bad_request", "give interrupt or handover, not both", field="handover")
    if interrupt and command.propose:
        message = "an interrupt is a command of its own, so propose it afterwards, or use handover"
        raise ChangeError("bad_request", message, field="interrupt")
