"""A client's copy of the spend limits, and the grants that it holds under them."""

import asyncio
import threading
from contextlib import suppress
from itertools import count
from math import inf
from time import monotonic

from ...domain.cover import Cover, LimitsInForce
from ...events.commands import SpendGrant
from ...events.errors import LoopsteerError, SpendLimitExceeded, Unavailable
from ...events.limits import REPORT
from ...events.loop import Handle
from ...events.queries import ListSpendLimits
from ...events.replies import GrantDone, LoopDone, SpendLimitsPage
from ...events.spend import Spend
from ...events.spend_limit import Account as Key
from ...events.spend_limit import Ask, SpendLimit
from ...events.value import recast
from ...wording.spend_limits import refusal
from ..caller import UNANSWERED, Caller
from ..records.cache import Cache, KnownLimits
from ..records.feeds import Feeds
from .account import Account
from .outbox import Outbox
from .spending import SpendReporter
from .turn import Turn

_EVERY, _AGAIN, _WAIT = 1.0, 0.1, 2.0  # seconds
_GRACE = 1.0  # seconds of silence, as when a replica dies, that are not yet an outage
_KEPT_FOR = 3600.0  # seconds for which a loop's account is remembered, in case of an outage


class SpendLimiter:
    """Asks the service for grants, in rounds, and charges each request to its accounts.

    `lock` guards the accounts, since requests are made and charged on any thread.
    """

    def __init__(
        self,
        caller: Caller,
        feeds: Feeds,
        outbox: Outbox,
        spending: SpendReporter,
        lease_id: str,
        cache: Cache | None,
    ) -> None:
        self.lock = threading.RLock()
        self.limits = LimitsInForce()
        self.is_current = True  # false while the service has newer limits
        self.failure: LoopsteerError | None = None  # why the last round was refused
        self._caller, self._feeds, self._outbox, self._spending = caller, feeds, outbox, spending
        self._lease_id, self._cache = lease_id, cache
        self._accounts: dict[Key, Account] = {}
        self._active: set[Account] = set()  # the accounts that are checked every second
        self._to_ask: set[Account] = set()  # the accounts that the next round asks about
        self._late_ends: set[asyncio.Future[None]] = set()
        self._loop = ""  # any loop of ours, for a subject that our role allows
        self._serials = count(1)
        self._service_digest = 0  # the service's digest of the limits
        self._failing_since, self._scanned_at, self._gave_up = inf, 0.0, False
        self._due, self._answered = asyncio.Event(), asyncio.Event()
        self._saved: KnownLimits = cache.limits() if cache else ([], {})
        self._resume(*self._saved)
        spending.listeners.append(self._charged)
        feeds.on_status.append(lambda status: self.hear(status.spend_limits))

    @property
    def outage(self) -> bool:
        """Whether we have given up on the service, and so spend only our share of each limit."""
        return self._gave_up and not self._outbox.flowing

    @property
    def owes_ends(self) -> bool:
        """Whether a finished run's end, and so its last spend, is still to be recorded."""
        return bool(self._late_ends)

    def owe(self, ends: list[asyncio.Future[None]]) -> None:
        for end in ends:
            if not end.done():
                self._late_ends.add(end)
                end.add_done_callback(self._late_ends.discard)

    def hear(self, digest: int) -> None:
        """Takes the service's digest of the limits, and has them fetched if ours differs."""
        self._service_digest = digest
        if digest != self.limits.digest:
            self.is_current = False
            self._due.set()

    def hold(self, handle: Handle) -> None:
        """Starts following a loop's shared limits, so that we know our share in an outage."""
        self._loop = handle.id
        for limit in self.limits.covering(handle.definition, handle.labels):
            if not limit.each_loop and (account := self.account(limit, "")).standing is None:
                self._to_ask.add(account)
        if self._to_ask or not self.is_current:
            self._due.set()

    def learn(self, start: LoopDone) -> bool:
        """Takes the standings from a turn's start. Returns True if every limit has room."""
        self._loop = start.handle.id
        self.hear(start.spend_limits)
        with self.lock:
            for standing in start.standings:
                account = self._account((standing.limit, standing.loop))
                account.hear(standing, account.spent)
        return all(it.free > 0 and not it.counting for it in start.standings)

    def in_outage(self, handle: Handle, *, checks_requests: bool) -> Handle:
        """Applies the limits to a stale turn's Handle, as the service would, by our shares."""
        self._gave_up = True
        self.hold(handle)
        handle = (cover := self.cover(handle)).over(handle)
        if not checks_requests and (limit := cover.barring(handle.model)):
            raise self.refusal_by(limit, handle)
        return handle

    def cover(self, handle: Handle) -> Cover:
        """The limits over a loop, and which of them are reached."""
        limits = self.limits.covering(handle.definition, handle.labels)
        for limit in limits if self.outage else ():
            with self.lock:
                self.account(limit, handle.id).assume_new_window(limit)
        reached = [it.name for it in limits if self.account(it, handle.id).is_reached(self.outage)]
        return Cover.of(limits, reached, handle, self._feeds.known_definition(handle.definition))

    def refusal_by(self, limit: SpendLimit, handle: Handle) -> SpendLimitExceeded:
        standing = self.account(limit, handle.id).standing
        return refusal(limit, handle.id, handle.model, standing, self.outage)

    def account(self, limit: SpendLimit, loop: str) -> Account:
        key = limit.account(loop)
        # A loop whose account we do not know is assumed to have spent nothing.
        return self._accounts.get(key) or self._account(key, limit.dollars * limit.each_loop)

    def watch(self, account: Account) -> None:
        with self.lock:
            self._active.add(account)

    async def next_round(self, accounts: list[Account]) -> None:
        """Has the next round ask for these accounts' grants, and waits until it is over."""
        self._to_ask.update(accounts)
        self._due.set()
        await self._answered.wait()

    async def run(self) -> None:
        swept_at = monotonic()
        while not self._caller.link.closed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_EVERY):
                    await self._due.wait()
            self._due.clear()
            answered, self._answered = self._answered, asyncio.Event()
            try:
                if not await self._try_round():
                    await asyncio.sleep(_AGAIN)
            finally:
                answered.set()
            if monotonic() - swept_at > _KEPT_FOR / 10:
                self._forget_unused()
                swept_at = monotonic()

    async def close(self) -> None:
        """Gives every grant back, which would otherwise count as spent."""
        with self.lock:
            held = [account for account in self._active if account.has_grant]
            for account in held:
                account.give_up_grant()
                account.need = None
        if held and self._outbox.flowing:
            with suppress(LoopsteerError, TimeoutError):
                await self._ask(held)
        self._save()
        self.failure = Unavailable("unavailable", "the client is closed")
        self._answered.set()

    async def _try_round(self) -> bool:
        """Runs one round. Returns False if we should pause before the next."""
        began = monotonic()
        try:
            served = await self._round()
        except (LoopsteerError, TimeoutError) as error:
            self._failed(error, began)
            return False
        finally:
            self._save()
        if self._caller.reachable:
            self._gave_up, self.failure, self._failing_since = False, None, inf
        return served

    async def _round(self) -> bool:
        """Refreshes the limits, and the accounts that are due. False if no ask got a grant."""
        if not self._loop:
            return True
        if is_behind := not self.is_current:
            await self._fetch_limits()
        due, self._to_ask = self._to_ask, set()
        if is_behind or monotonic() - self._scanned_at > _EVERY - _AGAIN:
            self._scanned_at = monotonic()
            with self.lock:
                self._active = {account for account in self._active if account.is_active}
                due.update(account for account in self._active if account.is_due)
        served = await self._ask([*due])
        self.is_current = self._service_digest == self.limits.digest
        return served

    async def _fetch_limits(self) -> None:
        heard, pages = (
            self._service_digest,
            self._caller.pages(ListSpendLimits(wait=False), SpendLimitsPage),
        )
        async with asyncio.timeout(_WAIT):
            reports = [report async for page in pages for report in page.limits]
        found = LimitsInForce(recast(report, SpendLimit) for report in reports)
        if self._service_digest == heard:  # or the limits have changed again meanwhile
            self._service_digest = found.digest
        with self.lock:
            old, self.limits = self.limits.by_name, found
            for key, account in [*self._accounts.items()]:
                limit = found.by_name.get(account.limit)
                if limit != old.get(account.limit):
                    account.give_up_grant()
                if limit is None or limit.each_loop != bool(account.loop):
                    account.is_gone = True
                    del self._accounts[key]
        for feed in self._feeds.all():
            self.hold(feed.handle)

    async def _ask(self, accounts: list[Account]) -> bool:
        """Asks for grants. Spend is reported first, since a new grant replaces the old one."""
        served = False
        for start in range(0, len(accounts), REPORT):
            with self.lock:
                asks = {account: account.ask() for account in accounts[start:][:REPORT]}
            if any(account.has_grant for account in asks):
                if not self._caller.reachable:  # this fails sooner than waiting for the outbox
                    await self._send([])
                await self._report_all()
            done = await self._send([*asks.values()])
            standings = {(it.limit, it.loop): it for it in done.standings}
            self.hear(done.digest)
            with self.lock:
                for account, ask in asks.items():
                    account.answered(ask, standings.get((account.limit, account.loop)))
                    served = (
                        served or not ask.want or account.ceiling > account.spent_at_ask + ask.keep
                    )
        return served or not accounts

    async def _send(self, asks: list[Ask]) -> GrantDone:
        command = SpendGrant(lease_id=self._lease_id, serial=next(self._serials), asks=asks)
        return await self._caller.attempt(self._loop, command, GrantDone, _WAIT)

    async def _report_all(self) -> None:
        async with asyncio.timeout(_WAIT):
            if self._outbox.starts_waiting:  # the service ignores the spend of unknown turns
                await self._outbox.delivered()
            await self._spending.send()
            await self._outbox.delivered()

    def _failed(self, error: Exception, began: float) -> None:
        """Notes a failed round. Lasting silence, or a full store, makes it an outage."""
        failing_for, silent = began - self._failing_since, self._caller.answered_at < began
        self._failing_since = min(self._failing_since, began)
        if isinstance(error, LoopsteerError) and error.kind == "durable_append_failed":
            self._outbox.refused(error)
        elif isinstance(error, LoopsteerError) and not isinstance(error, UNANSWERED):
            self.failure = error
        if self._outbox.store_is_full or (silent and failing_for > _GRACE):
            self._gave_up = True
        elif failing_for > self._caller.timeout and not silent:
            self.failure = Unavailable("unavailable", f"no part of a limit was granted: {error!r}")

    def _account(self, key: Key, outage_ceiling: float = 0) -> Account:
        with self.lock:
            if (account := self._accounts.get(key)) is None:
                account = self._accounts[key] = Account(*key, outage_ceiling=outage_ceiling)
                account.used_at = monotonic()
                if not account.loop:
                    self._active.add(account)
            return account

    def _charged(self, turn: Turn, charge: Spend) -> None:
        if self.limits.digest:
            handle = turn.handle
            with self.lock:
                for limit in self.limits.covering(handle.definition, handle.labels):
                    self.account(limit, handle.id).charge(charge.cost)

    def _forget_unused(self) -> None:
        moment = monotonic()
        with self.lock:
            self._accounts = {
                key: account
                for key, account in self._accounts.items()
                if account.runs or account in self._active or moment - account.used_at < _KEPT_FOR
            }

    def _save(self) -> None:
        if self._cache and self._loop:
            with self.lock:
                parts = {a.limit: a.balance(outage=True) for a in self._active if not a.loop}
            if self._saved != (saved := ([*self.limits.by_name.values()], parts)):
                self._cache.save_limits(saved)
                self._saved = saved

    def _resume(self, limits: list[SpendLimit], parts: dict[str, float]) -> None:
        """Restores what an earlier process cached, in case this one begins in an outage."""
        self.limits = LimitsInForce(limits)
        self._service_digest = self.limits.digest
        for limit, part in parts.items():
            self._account((limit, ""), part)
