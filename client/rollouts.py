"""The client's commands and queries for rollouts."""

from collections.abc import AsyncIterator
from contextlib import suppress
from math import inf
from typing import Unpack

from msgspec.structs import replace

from ..events.commands import SetRollout
from ..events.errors import LoopsteerError
from ..events.override import LoopRefusal
from ..events.queries import GetRollout, ListDefinitions
from ..events.replies import DefinitionsPage, RolloutDone, RolloutPage
from ..events.rollout import DefinitionReport
from .adoption import NotAdopted, ask_until, check_wait
from .caller import Caller
from .controller import Options
from .records.reading import pages


class Rollouts:
    _caller: Caller

    async def rollout(
        self,
        definition: str,
        revision: int | None = None,
        *,
        percent: float | None = None,
        selector: str | None = None,
        redefine: bool = False,
        again: bool = False,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> RolloutDone:
        """Widens a rollout, finishes it, or goes back to any revision. The service moves the loops.

        A revision that was taken back is refused as `rolled_back`, unless you say `again`.
        With `wait`, returns once it has moved every loop that it can, or raises NotAdopted.
        """
        check_wait(wait)
        command = SetRollout(
            revision=revision,
            percent=percent,
            selector=selector,
            redefine=redefine,
            again=again,
            **options,
        )
        done = await self._caller.command(definition, command, RolloutDone)
        if wait is None or command.dry_run:
            return done
        page = None
        with suppress(LoopsteerError):  # the command is committed, so report NotAdopted instead
            page = await self.await_rollout(definition, wait)
        if page and _has_settled(page):
            return replace(done, definition=page.definition)
        raise NotAdopted(f"the rollout of {definition} has not reached every loop", ())

    async def rollout_status(self, definition: str) -> RolloutPage:
        return await self._caller.query(GetRollout(), RolloutPage, definition)

    async def await_rollout(self, definition: str, wait: float = inf) -> RolloutPage | None:
        """Its status once no loop is left to move, or after `wait`."""
        return await ask_until(lambda: self.rollout_status(definition), _has_settled, wait)

    async def rollout_refusals(self, definition: str) -> AsyncIterator[LoopRefusal]:
        async for page in pages(self._caller, GetRollout(), RolloutPage, definition):
            for refusal in page.refusals:
                yield refusal

    async def definitions(self) -> AsyncIterator[DefinitionReport]:
        async for page in pages(self._caller, ListDefinitions(), DefinitionsPage):
            for report in page.definitions:
                yield report


def _has_settled(page: RolloutPage) -> bool:
    return page.definition.rollout is None or not page.definition.rollout.moving
