"""What one client knows of one account of a spend limit, and what it may still spend of it."""

from dataclasses import dataclass
from math import inf
from time import monotonic

from msgspec.structs import replace

from ...domain.grants import fair_part, share_in_outage
from ...domain.windows import window_of
from ...events.spend_limit import Ask, SpendLimit, Standing
from ...events.value import now

CRUMB = 1e-9  # dollars, below which a sum of prices is nothing
_IDLE = 5.0  # seconds with no request, after which a grant is given back
_STARVED = 10.0  # seconds for which a request waits for what other clients hold
_REQUESTS, _ASKS = 25, 3  # a grant is to last for so many requests, or times the last one's use
_NEWEST = 0.2  # the weight of a request in the usual cost


@dataclass(slots=True, eq=False)
class Account:
    """Amounts are dollars. `spent` only grows, and the others are marks on that same scale."""

    limit: str
    loop: str  # if the limit holds for each loop
    standing: Standing | None = None
    spent: float = 0
    asked_at: float = 0  # `spent`, when we last asked. All of that was reported first
    ceiling: float = 0  # up to which we have a grant
    in_outage: float = 0  # up to which we may go while loopsteer cannot be reached
    reserved: float = 0  # for the requests under way
    usual: float = 0  # cost of a request, of late
    dearest: float = 0
    holds: bool = False  # whether the service may have a grant of ours
    runs: int = 0  # that are open, and have made a request under it
    under_way: int = 0  # requests
    used_at: float = 0
    is_spent: bool = False  # by `standing`
    is_outdated: bool = False  # its limit has changed since `standing`
    is_gone: bool = False
    wish: tuple[float, tuple[str, str]] | None = None  # dollars, and the turn that waits for them
    starved_since: float = inf

    def balance(self, outage: bool) -> float:
        return (self.in_outage if outage else self.ceiling) - self.spent - self.reserved

    def is_reached(self, outage: bool) -> bool:
        if outage and self.in_outage - self.spent <= CRUMB:
            return True
        is_starved = not outage and monotonic() - self.starved_since > _STARVED
        return is_starved or self.is_spent

    @property
    def is_active(self) -> bool:
        return self.holds or not (self.is_gone or (self.loop and not self.runs))

    @property
    def is_due(self) -> bool:
        """Whether to ask about it with no request waiting. Others spend from a shared one."""
        if not self.loop or self.is_outdated or (self.holds and not self.is_in_use):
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
    def is_far_off(self) -> bool:
        """Whether there is room for every client to have as much under way as we have."""
        return (
            self.standing is not None and self.standing.free > self.reserved * self.standing.clients
        )

    def charge(self, dollars: float) -> None:
        self.spent += dollars
        self.usual += (dollars - self.usual) * (_NEWEST if self.usual else 1)
        self.dearest, self.used_at = max(self.dearest, dollars), monotonic()

    def ask(self) -> Ask:
        """What to keep and what to want. From here on we spend no more than we keep."""
        left, used = max(self.ceiling - self.spent, 0), self.spent - self.asked_at
        part = fair_part(self.standing) if self.standing and self.is_in_use else 0
        keep, want, turn = min(left, self.reserved + part), 0.0, None
        keep *= keep > CRUMB
        if self.wish:
            (least, turn), self.wish = self.wish, None
            want = max(self.reserved - keep, 0) + max(least, _REQUESTS * self.usual, _ASKS * used)
        self.asked_at, self.ceiling = self.spent, self.spent + keep
        self.holds = self.holds or bool(want)
        return Ask(limit=self.limit, loop=self.loop, keep=keep, want=min(want, 1e9), turn=turn)

    def answered(self, ask: Ask, standing: Standing | None) -> None:
        """With no standing, the limit is gone."""
        # Beyond what we kept, a grant that we did not ask for now may be one that we gave back.
        granted = min(standing.granted, ask.keep + ask.want) if standing else 0
        self.ceiling, self.holds = self.asked_at + granted, bool(standing and standing.granted)
        if standing:
            self.hear(standing, self.asked_at)
            if granted > CRUMB:
                self.starved_since = inf
            elif ask.want and not standing.counting:
                self.starved_since = min(self.starved_since, monotonic())

    def hear(self, standing: Standing, spent_by_then: float) -> None:
        if self.standing and standing.free > max(self.standing.free, 0):
            self.starved_since = inf
        self.standing, self.is_spent, self.is_outdated = standing, standing.is_reached, False
        self.in_outage = max(self.ceiling, spent_by_then) + share_in_outage(standing)

    def give_up_grant(self) -> None:
        self.ceiling, self.starved_since, self.is_outdated = (
            min(self.ceiling, self.spent),
            inf,
            True,
        )

    def assume_new_window(self, limit: SpendLimit) -> None:
        """In an outage, nobody tells us that a limit has reset."""
        if self.standing and self.is_past_its_window:
            empty = {"spent": 0, "lapsed": 0, "held": 0, "resets_at": window_of(limit, now()).end}
            self.hear(replace(self.standing, **empty), self.spent)
