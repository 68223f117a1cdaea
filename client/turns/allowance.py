"""The check that a run makes before each request, against the spend limits over its loop."""

from copy import copy
from time import monotonic

from msgspec.structs import replace

from ...domain.cover import Cover, is_diverted, typical_cost
from ...events.errors import SpendLimitExceeded
from ...events.loop import Handle
from ...events.model import Model
from ...events.spend_limit import SpendLimit
from ...events.turn import SpendStop
from ...wording.spend_limits import uncounted
from .account import EPSILON, Account
from .limiter import SpendLimiter
from .turn import Turn

_Admitted = dict[Account, float]  # the dollars that a request has reserved on each account


class Allowance:
    """Admits one run's requests under the spend limits.

    A request may go while any of a grant is left, so a run overshoots by one request at most. Far
    from the limit, a run's first request needs no grant, since its turn's start has just checked
    the account. A request beside another must fit whole, at the highest cost so far.
    """

    def __init__(self, limiter: SpendLimiter) -> None:
        self._limiter = limiter
        self._may_skip_grant = not limiter.owes_ends  # or the start missed some of our spend
        self._used: set[Account] = set()
        self._under_way: list[_Admitted] = []
        self._last_move: object = None
        self._cached: tuple[object, list[Account]] = None, []  # the last result of `_capping`

    def over(self, handle: Handle) -> Handle:
        """The Handle as the limits leave it: perhaps diverted, and with no barred fallback."""
        if not self._limiter.limits.digest:
            return handle
        cover = self._limiter.cover(handle)
        handle = cover.over(handle)
        allowed = tuple(it for it in handle.fallbacks if not cover.barring(it.model))
        return replace(handle, fallbacks=allowed)

    def should_move(self, turn: Turn, latest: Handle) -> bool:
        """Whether the run should move to a `then_model`, or back. True once for each move."""
        if (move := self._move(turn, latest, self._limiter.cover(turn.handle))) is None:
            return False
        self._last_move = move
        return True

    def admits(self, turn: Turn, latest: Handle) -> bool:
        """Reserves a request's cost, and returns True, if it may be sent now. Thread-safe."""
        limiter = self._limiter
        if not (limiter.is_current or limiter.outage):
            return False
        if not (limiter.limits.digest or is_diverted(turn.handle)):
            return True
        with limiter.lock:
            if (accounts := self._capping(turn, latest)) is None:
                return False
            if accounts and _has_unpriced_request(turn):
                return False
            needs = self._needs(accounts, turn)
            has_room = self._may_skip_grant and turn.had_room_under == limiter.limits.digest
            if not (has_room and all(it.has_ample_room for it in needs)) and self._lacking(needs):
                return False
            self._may_skip_grant = False
            self._under_way.append(
                {it: dollars or it.average_cost for it, dollars in needs.items()}
            )
            for account, dollars in self._under_way[-1].items():
                account.under_way += 1
                account.used_at = monotonic()
                account.reserved += dollars
        return True

    def request_ended(self) -> None:
        with self._limiter.lock:
            for account, dollars in self._under_way.pop().items() if self._under_way else ():
                account.under_way -= 1
                account.reserved = account.reserved - dollars if account.under_way else 0

    async def make_room(self, turn: Turn, waited: float) -> None:
        """Asks once for the grants that a request lacks. Raises SpendLimitExceeded if barred."""
        limiter, lacking = self._limiter, list[Account]()
        if limiter.is_current or limiter.outage:
            with limiter.lock:
                if limit := (cover := limiter.cover(turn.handle)).barring(turn.model):
                    raise self._refuse(turn, limit)
                if _has_unpriced_request(turn) and (limits := cover.capping(turn.model)):
                    raise self._refuse(turn, limits[0], uncounted(limits[0], turn.handle.id))
                lacking = self._lacking(needs := self._needs(self._accounts(cover, turn), turn))
                for account in lacking:
                    least = needs[account] or self._estimate(account, turn.model)
                    account.need = least, (turn.handle.id, turn.id)
            if not lacking:
                return
            if waited > turn.timeout:  # an unread stream may hold its reservation for ever
                raise self._refuse(turn, limiter.limits.by_name[lacking[0].limit])
        await limiter.next_round(lacking)
        if limiter.failure:
            raise copy(limiter.failure)

    def close(self) -> None:
        while self._under_way:
            self.request_ended()
        with self._limiter.lock:
            while self._used:
                self._used.pop().runs -= 1

    def _capping(self, turn: Turn, latest: Handle) -> list[Account] | None:
        """The accounts that must have room for a request, or None if it is barred or must move."""
        limiter, (key, accounts) = self._limiter, self._cached
        if key == (turn, limiter.limits) and not any(
            it.is_reached(limiter.outage) for it in accounts
        ):
            return accounts
        self._use(turn.handle)
        cover = limiter.cover(turn.handle)
        if cover.barring(turn.model) or self._move(turn, latest, cover):
            return None
        accounts = self._accounts(cover, turn)
        if not is_diverted(turn.handle):  # a diverted turn checks each time if it may go back
            self._cached = (turn, limiter.limits), accounts
        return accounts

    def _accounts(self, cover: Cover, turn: Turn) -> list[Account]:
        return [self._limiter.account(it, turn.handle.id) for it in cover.capping(turn.model)]

    def _move(self, turn: Turn, latest: Handle, cover: Cover) -> object | None:
        """Identifies the move to or from a `then_model` that is due and untried, if any."""
        is_barred = cover.reached and cover.barring(turn.model)
        if not (is_barred or is_diverted(turn.handle)) or latest.status != "running":
            return None
        then = self._limiter.cover(latest)
        wanted, move = then.over(latest), (turn.id, then.reached, self._limiter.limits.digest)
        is_due = not then.barring(wanted.model) and (is_barred or not is_diverted(wanted))
        return move if is_due and move != self._last_move else None

    def _use(self, handle: Handle) -> None:
        """Counts this run as a user of each account over its loop."""
        for limit in self._limiter.limits.covering(handle.definition, handle.labels):
            account = self._limiter.account(limit, handle.id)
            account.used_at = monotonic()
            if account not in self._used:
                self._used.add(account)
                account.runs += 1
                self._limiter.watch(account)

    def _needs(self, accounts: list[Account], turn: Turn) -> _Admitted:
        """The dollars that must be left on each account. A lone request needs only more than 0."""
        return {it: self._estimate(it, turn.model) if self._under_way else 0 for it in accounts}

    def _lacking(self, needs: _Admitted) -> list[Account]:
        outage = self._limiter.outage
        return [it for it, dollars in needs.items() if it.balance(outage) <= dollars + EPSILON]

    def _estimate(self, account: Account, model: Model | None) -> float:
        return account.highest_cost or typical_cost(model) or 0

    def _refuse(
        self, turn: Turn, limit: SpendLimit, why: SpendLimitExceeded | None = None
    ) -> SpendLimitExceeded:
        unpriced = typical_cost(turn.model) is None
        turn.note(stopped_by=SpendStop(limit.name, limit.each_loop, unpriced))
        return why or self._limiter.refusal_by(limit, turn.handle)


def _has_unpriced_request(turn: Turn) -> bool:
    """Whether a request of the turn had no price. No limit could ever stop such a turn."""
    return bool(turn.meter.total and turn.meter.total.unpriced)
