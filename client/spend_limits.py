"""The client's commands on spend limits, and its list of them."""

from collections.abc import AsyncIterator
from typing import Unpack

from ..events.commands import Command, RemoveSpendLimit, SetSpendLimit
from ..events.override import Select
from ..events.queries import ListSpendLimits
from ..events.replies import SpendLimitDone, SpendLimitsPage
from ..events.spend_limit import WARN_AT, Period, SpendLimitReport
from .caller import Caller
from .controller import Options
from .turns.keeper import TurnKeeper


class SpendLimits:
    _caller: Caller
    _turns: TurnKeeper

    async def spend_limit(
        self,
        name: str,
        *,
        dollars: float,
        all: bool = False,
        selector: str | None = None,
        definition: str | None = None,
        per: Period | None = None,
        zone: str | None = None,
        each_loop: bool = False,
        warn_at: float = WARN_AT,
        then_model: str | None = None,
        expires_in: float | None = None,
        **options: Unpack[Options],
    ) -> SpendLimitDone:
        """Sets a limit's terms, as its table in a file would.

        With `dollars` alone it changes only those: for good, or for `expires_in` seconds.
        """
        select = Select(all=all, selector=selector, definition=definition)
        command = SetSpendLimit(
            select=None if select == Select() else select,
            dollars=dollars,
            per=per,
            zone=zone,
            each_loop=each_loop,
            warn_at=warn_at,
            then_model=then_model,
            expires_in=expires_in,
            **options,
        )
        return await self._change_limit(name, command)

    async def remove_spend_limit(self, name: str, **options: Unpack[Options]) -> SpendLimitDone:
        return await self._change_limit(name, RemoveSpendLimit(**options))

    def spend_limits(self, *, loop: str | None = None) -> AsyncIterator[SpendLimitReport]:
        """How each limit stands; or those that cover one loop, as they stand for it."""
        query = ListSpendLimits(loop=loop)
        return self._caller.items(query, SpendLimitsPage, lambda page: page.limits)

    async def _change_limit(self, name: str, command: Command) -> SpendLimitDone:
        done = await self._caller.command(name, command, SpendLimitDone)
        self._turns.limiter.hear(done.digest)  # so that our own next request obeys the change
        return done
