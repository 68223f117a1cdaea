"""The client's overrides and rollouts: one command, which the service then takes to each loop."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from math import inf
from typing import Unpack

from msgspec.structs import replace

from ..events import commands
from ..events.errors import ChangeError, LoopsteerError
from ..events.override import LoopRefusal, OverrideReport, Parts, Select
from ..events.queries import GetOverride, GetRollout, ListDefinitions, ListOverrides
from ..events.replies import (
    DefinitionsPage,
    OverrideDone,
    OverridePage,
    OverridesPage,
    RolloutDone,
    RolloutPage,
)
from ..events.rollout import DefinitionReport
from ..events.value import EMPTY
from .adoption import NotAdopted, ask_until, check_wait
from .caller import Caller
from .controller import Options


class RolloutOptions(Options, total=False):
    percent: float | None
    selector: str | None
    redefine: bool
    again: bool


class Sweeps:
    _caller: Caller

    async def override(
        self,
        name: str,
        *,
        all: bool = False,
        labels: Mapping[str, str] = EMPTY,
        selector: str | None = None,
        definition: str | None = None,
        percent: float | None = None,
        mode: str | None = None,
        model: str | None = None,
        effort: str | None = None,
        when_model: str | Sequence[str] | None = None,
        when_provider: str | Sequence[str] | None = None,
        expires_at: datetime | None = None,
        expires_in: float | None = None,
        interrupt: bool = False,
        handover: bool = False,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> OverrideDone:
        """Sets an override, and returns once it is stored. The service then moves each loop.

        With `wait`, returns once every loop that can has adopted it, or raises NotAdopted.
        """
        command = commands.SetOverride(
            select=Select(
                all=all, labels=labels, selector=selector, definition=definition, percent=percent
            ),
            set=Parts(mode=mode, model=model, effort=effort),
            when_model=_one_or_more(when_model),
            when_provider=_one_or_more(when_provider),
            expires_at=expires_at,
            expires_in=expires_in,
            interrupt=interrupt,
            handover=handover,
            **options,
        )
        return await self._send(name, command, wait)

    async def revert(
        self, name: str, *, wait: float | None = None, **options: Unpack[Options]
    ) -> OverrideDone:
        """Ends an override, leaving every loop as it would have been without it."""
        return await self._send(name, commands.Revert(**options), wait)

    async def keep_failover(
        self,
        name: str,
        *,
        expires_in: float = commands.KEPT_FOR,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> OverrideDone:
        """Keeps the fleet on the fallback: no return is tried for that many seconds."""
        return await self._send(name, commands.KeepFailover(expires_in=expires_in, **options), wait)

    async def end_failover(
        self,
        name: str,
        *,
        expires_in: float = commands.BARRED_FOR,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> OverrideDone:
        """Sends the fleet back now. This failover is not set again for that many seconds."""
        return await self._send(name, commands.EndFailover(expires_in=expires_in, **options), wait)

    async def override_status(self, name: str) -> OverridePage:
        return await self._caller.query(GetOverride(), OverridePage, name)

    async def await_override(
        self,
        name: str,
        wait: float = inf,
        done: Callable[[OverrideReport], bool] = lambda r: r.settled,
    ) -> OverridePage | None:
        """Returns the status once all loops have moved and no old turn is open, or after `wait`."""
        return await ask_until(
            lambda: self.override_status(name), lambda page: done(page.override), wait
        )

    def override_refusals(self, name: str) -> AsyncIterator[LoopRefusal]:
        return self._caller.items(GetOverride(), OverridePage, lambda page: page.refusals, name)

    async def overrides(self) -> AsyncIterator[OverrideReport]:
        """Yields the overrides by name. At the end, raises `journal_corrupt` if any override is."""
        corrupt = None
        async for page in self._caller.pages(ListOverrides(), OverridesPage):
            corrupt = corrupt or page.corrupt
            for report in page.overrides:
                yield report
        if corrupt:
            raise ChangeError.of(corrupt[0])

    async def _send(self, name: str, command: commands.Command, wait: float | None) -> OverrideDone:
        check_wait(wait)
        done = await self._caller.command(name, command, OverrideDone)
        if wait is None or not command.takes_effect:
            return done
        page = None
        with suppress(LoopsteerError):  # the command is committed, so report NotAdopted instead
            page = await self.await_override(name, wait)
        if page and page.override.settled:
            return replace(done, override=page.override, lapsed=page.lapsed)
        raise NotAdopted(
            f"{name} has not reached every loop and turn", page.in_turn if page else ()
        )

    async def rollout(
        self,
        definition: str,
        revision: int | None = None,
        *,
        back: bool = False,
        wait: float | None = None,
        **options: Unpack[RolloutOptions],
    ) -> RolloutDone:
        """Widens a rollout, finishes it, or goes back to any revision. The service moves the loops.

        `back` ends a canary, and moves only that canary's loops.
        A revision that was taken back is refused as `rolled_back`, unless you say `again`.
        With `wait`, returns once it has moved every loop that it can, or raises NotAdopted.
        """
        check_wait(wait)
        command = commands.SetRollout(revision=revision, back=back, **options)
        done = await self._caller.command(definition, command, RolloutDone)
        if wait is None or not command.takes_effect:
            return done
        page = None
        with suppress(LoopsteerError):  # the command is committed, so report NotAdopted instead
            page = await self.await_rollout(definition, wait)
        if page and _has_settled(page):
            return replace(done, definition=page.definition)
        raise NotAdopted(f"the rollout of {definition} has not reached every loop")

    async def rollout_status(self, definition: str) -> RolloutPage:
        return await self._caller.query(GetRollout(), RolloutPage, definition)

    async def await_rollout(self, definition: str, wait: float = inf) -> RolloutPage | None:
        """Returns the status once no loop is left to move, or after `wait`."""
        return await ask_until(lambda: self.rollout_status(definition), _has_settled, wait)

    def rollout_refusals(self, name: str) -> AsyncIterator[LoopRefusal]:
        return self._caller.items(GetRollout(), RolloutPage, lambda page: page.refusals, name)

    def definitions(self) -> AsyncIterator[DefinitionReport]:
        return self._caller.items(ListDefinitions(), DefinitionsPage, lambda page: page.definitions)


def _one_or_more(given: str | Sequence[str] | None) -> str | tuple[str, ...] | None:
    return given if isinstance(given, str | None) else tuple(given)


def _has_settled(page: RolloutPage) -> bool:
    return page.definition.rollout is None or not page.definition.rollout.moving
