"""A client's view of one spend limit's account: what it has spent, and may still spend."""

from dataclasses import dataclass
from math import inf
from time import monotonic

from msgspec.structs import replace

from ...domain.grants import fair_part, share_in_outage
from ...domain.windows import window_of
from ...events.spend_limit import Ask, SpendLimit, Standing
from ...events.value import now

EPSILON = 1e-9  # dollars. Anything smaller is a rounding error
_IDLE = 5.0  # seconds with no request, after which a grant is given back
_STARVED = 10.0  # seconds to wait for other clients to give their grants back
_GRANT_REQUESTS = 25  # a grant should cover this many average requests,
_GRANT_GROWTH = 3  # or this many times what was used of the previous grant
_SMOOTHING = 0.2  # the weight of the latest request in `average_cost`


@dataclass(slots=True, eq=False)
class Account:
    """Amounts are dollars. `spent` only grows, and the ceilings are values that it may reach."""

    limit: str
    loop: str  # empty unless the limit holds for each loop
    standing: Standing | None = None
    spent: float = 0
    spent_at_ask: float = 0  # all of this was reported before we last asked
    ceiling: float = 0  # where our grant ends
    outage_ceiling: float = 0  # the ceiling while loopsteer cannot be reached
    reserved: float = 0  # for the requests under way
    average_cost: float = 0  # of a request; a moving average
    highest_cost: float = 0
    has_grant: bool = False  # as far as we know, the service counts one for us
    runs: int = 0  # open runs that have made a request on this account
    under_way: int = 0  # requests
    used_at: float = 0
    is_spent: bool = False  # according to `standing`
    is_outdated: bool = False  # the limit has changed since `standing`
    is_gone: bool = False  # the limit was removed
    need: tuple[float, tuple[str, str]] | None = None  # dollars to ask for, and for which turn
    starved_since: float = inf

    def balance(self, outage: bool) -> float:
        return (self.outage_ceiling if outage else self.ceiling) - self.spent - self.reserved

    def is_reached(self, outage: bool) -> bool:
        if outage and self.outage_ceiling - self.spent <= EPSILON:
            return True
        is_starved = not outage and monotonic() - self.starved_since > _STARVED
        return is_starved or self.is_spent

    @property
    def is_active(self) -> bool:
        return self.has_grant or not (self.is_gone or (self.loop and not self.runs))

    @property
    def is_due(self) -> bool:
        """Whether to refresh the standing unprompted. Other clients spend from a shared account."""
        if not self.loop or self.is_outdated or (self.has_grant and not self.is_in_use):
            return True
        return self.is_reached(outage=False) and self.is_past_its_window

    @property
    def is_past_its_window(self) -> bool:
        resets_at = self.standing.resets_at if self.standing else None
        return resets_at is not None and resets_at <= now()

    @property
    def is_in_use(self) -> bool:
        if self.under_way:
            return True
        return bool(self.runs or not self.loop) and monotonic() - self.used_at < _IDLE

    @property
    def has_ample_room(self) -> bool:
        """Whether the limit has room for every client to reserve as much as we have."""
        return (
            self.standing is not None and self.standing.free > self.reserved * self.standing.clients
        )

    def charge(self, dollars: float) -> None:
        self.spent += dollars
        weight = _SMOOTHING if self.average_cost else 1
        self.average_cost += (dollars - self.average_cost) * weight
        self.highest_cost, self.used_at = max(self.highest_cost, dollars), monotonic()

    def ask(self) -> Ask:
        """Builds the next request for a grant, and lowers the ceiling to the part that we keep."""
        left, used = max(self.ceiling - self.spent, 0), self.spent - self.spent_at_ask
        part = fair_part(self.standing) if self.standing and self.is_in_use else 0
        keep, want, turn = min(left, self.reserved + part), 0.0, None
        if keep <= EPSILON:
            keep = 0.0
        if self.need:
            (least, turn), self.need = self.need, None
            ahead = max(least, _GRANT_REQUESTS * self.average_cost, _GRANT_GROWTH * used)
            want = max(self.reserved - keep, 0) + ahead
        self.spent_at_ask, self.ceiling = self.spent, self.spent + keep
        self.has_grant = self.has_grant or bool(want)
        return Ask(limit=self.limit, loop=self.loop, keep=keep, want=min(want, 1e9), turn=turn)

    def answered(self, ask: Ask, standing: Standing | None) -> None:
        """Takes the service's answer to `ask`. With no standing, the limit is gone."""
        # Take no more than we asked for: the rest may be a grant that we have given back.
        granted = min(standing.granted, ask.keep + ask.want) if standing else 0
        self.ceiling = self.spent_at_ask + granted
        self.has_grant = bool(standing and standing.granted)
        if standing:
            self.hear(standing, self.spent_at_ask)
            if granted > EPSILON:
                self.starved_since = inf
            elif ask.want and not standing.counting:
                self.starved_since = min(self.starved_since, monotonic())

    def hear(self, standing: Standing, spent_by_then: float) -> None:
        """Takes a new standing, which the service gave when we had spent `spent_by_then`."""
        if self.standing and standing.free > max(self.standing.free, 0):
            self.starved_since = inf
        self.standing, self.is_spent, self.is_outdated = standing, standing.is_reached, False
        self.outage_ceiling = max(self.ceiling, spent_by_then) + share_in_outage(standing)

    def give_up_grant(self) -> None:
        self.ceiling = min(self.ceiling, self.spent)
        self.starved_since, self.is_outdated = inf, True

    def assume_new_window(self, limit: SpendLimit) -> None:
        """Resets the account once its window is over, since in an outage the service cannot."""
        if self.standing and self.is_past_its_window:
            empty = {"spent": 0, "lapsed": 0, "held": 0, "resets_at": window_of(limit, now()).end}
            self.hear(replace(self.standing, **empty), self.spent)
