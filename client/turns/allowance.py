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
from .account import CRUMB, Account
from .purse import Purse
from .turn import Turn

_Admitted = dict[Account, float]  # a request's accounts, and what it has reserved of each


class Allowance:
    """A request goes ahead while anything is left of a grant, so a run passes it by one at most.

    Far from the limit, a run's first request needs no grant, since its turn's start has just found
    room. One that it makes beside another must fit whole, at the cost of the dearest so far.
    """

    def __init__(self, purse: Purse) -> None:
        self._purse = purse
        self._is_first = not purse.owes_ends  # an unrecorded end hides spend from the start
        self._used: set[Account] = set()
        self._under_way: list[_Admitted] = []
        self._last_move: object = None
        self._judged: tuple[object, list[Account]] = None, []  # a cache for a turn's later requests

    def over(self, handle: Handle) -> Handle:
        """The Handle as the limits leave it: perhaps diverted, and with no barred fallback."""
        if not self._purse.limits.digest:
            return handle
        cover = self._purse.cover(handle)
        handle = cover.over(handle)
        allowed = tuple(it for it in handle.fallbacks if not cover.barring(it.model))
        return replace(handle, fallbacks=allowed)

    def should_move(self, turn: Turn, latest: Handle) -> bool:
        """Whether to go on in a new turn: on a `then_model`, or back from one. True only once."""
        if (move := self._move(turn, latest, self._purse.cover(turn.handle))) is None:
            return False
        self._last_move = move
        return True

    def admits(self, turn: Turn, latest: Handle) -> bool:
        """Counts a request as under way if it may be sent now. Safe from any thread."""
        purse = self._purse
        if not (purse.is_current or purse.outage):
            return False
        if not (purse.limits.digest or is_diverted(turn.handle)):
            return True
        with purse.lock:
            if (accounts := self._capping(turn, latest)) is None:
                return False
            if accounts and _has_lost_count(turn):
                return False
            needs = self._needs(accounts, turn)
            has_room = self._is_first and turn.had_room_under == purse.limits.digest
            if not (has_room and all(it.is_far_off for it in needs)) and self._lacking(needs):
                return False
            self._is_first = False
            self._under_way.append({it: dollars or it.usual for it, dollars in needs.items()})
            for account, dollars in self._under_way[-1].items():
                account.under_way += 1
                account.used_at = monotonic()
                account.reserved += dollars
        return True

    def request_ended(self) -> None:
        with self._purse.lock:
            for account, dollars in self._under_way.pop().items() if self._under_way else ():
                account.under_way -= 1
                account.reserved = account.reserved - dollars if account.under_way else 0

    async def make_room(self, turn: Turn, waited: float) -> None:
        """Asks once for what a request lacks. Raises SpendLimitExceeded if it may not be sent."""
        purse, lacking = self._purse, list[Account]()
        if purse.is_current or purse.outage:
            with purse.lock:
                if limit := (cover := purse.cover(turn.handle)).barring(turn.model):
                    raise self._refuse(turn, limit)
                if _has_lost_count(turn) and (limits := cover.capping(turn.model)):
                    raise self._refuse(turn, limits[0], uncounted(limits[0], turn.handle.id))
                lacking = self._lacking(needs := self._needs(self._accounts(cover, turn), turn))
                for account in lacking:
                    least = needs[account] or self._guess(account, turn.model)
                    account.wish = least, (turn.handle.id, turn.id)
            if not lacking:
                return
            if waited > turn.timeout:  # perhaps for a stream that nobody reads
                raise self._refuse(turn, purse.limits.by_name[lacking[0].limit])
        await purse.next_round(lacking)
        if purse.failure:
            raise copy(purse.failure)

    def close(self) -> None:
        while self._under_way:
            self.request_ended()
        with self._purse.lock:
            while self._used:
                self._used.pop().runs -= 1

    def _capping(self, turn: Turn, latest: Handle) -> list[Account] | None:
        """The accounts that must have room for a request, or None if it is barred or must move."""
        purse, (judged, accounts) = self._purse, self._judged
        if judged == (turn, purse.limits) and not any(
            it.is_reached(purse.outage) for it in accounts
        ):
            return accounts
        self._use(turn.handle)
        cover = purse.cover(turn.handle)
        if cover.barring(turn.model) or self._move(turn, latest, cover):
            return None
        accounts = self._accounts(cover, turn)
        if not is_diverted(turn.handle):  # which must look each time for its way back
            self._judged = (turn, purse.limits), accounts
        return accounts

    def _accounts(self, cover: Cover, turn: Turn) -> list[Account]:
        return [self._purse.account(it, turn.handle.id) for it in cover.capping(turn.model)]

    def _move(self, turn: Turn, latest: Handle, cover: Cover) -> object | None:
        """A key for the move to or from a `then_model`. None if none is due, or it was tried."""
        is_barred = cover.reached and cover.barring(turn.model)
        if not (is_barred or is_diverted(turn.handle)) or latest.status != "running":
            return None
        then = self._purse.cover(latest)
        wanted, move = then.over(latest), (turn.id, then.reached, self._purse.limits.digest)
        is_due = not then.barring(wanted.model) and (is_barred or not is_diverted(wanted))
        return move if is_due and move != self._last_move else None

    def _use(self, handle: Handle) -> None:
        for limit in self._purse.limits.covering(handle.definition, handle.labels):
            account = self._purse.account(limit, handle.id)
            account.used_at = monotonic()
            if account not in self._used:
                self._used.add(account)
                account.runs += 1
                self._purse.watch(account)

    def _needs(self, accounts: list[Account], turn: Turn) -> _Admitted:
        return {it: self._guess(it, turn.model) if self._under_way else 0 for it in accounts}

    def _lacking(self, needs: _Admitted) -> list[Account]:
        outage = self._purse.outage
        return [it for it, dollars in needs.items() if it.balance(outage) <= dollars + CRUMB]

    def _guess(self, account: Account, model: Model | None) -> float:
        return account.dearest or typical_cost(model) or 0

    def _refuse(
        self, turn: Turn, limit: SpendLimit, why: SpendLimitExceeded | None = None
    ) -> SpendLimitExceeded:
        unpriced = typical_cost(turn.model) is None
        turn.note(stopped_by=SpendStop(limit.name, limit.each_loop, unpriced))
        return why or self._purse.refusal_by(limit, turn.handle)


def _has_lost_count(turn: Turn) -> bool:
    """Whether a request of the turn could not be priced, so that no limit would ever stop it."""
    return bool(turn.meter.total and turn.meter.total.unpriced)
