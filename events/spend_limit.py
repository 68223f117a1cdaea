"""A spend limit's terms, its events, the grants made under it, and how it stands."""

from typing import Annotated, Literal

from msgspec import Meta

from .model import Dollars
from .override import Select
from .value import Instant, Value

# The actor of the records that tell of a limit's warning, and of its being reached.
LIMITS = "loopsteer:limits"
KIND = "spend_limit"  # of the records that set and remove one
WARN_AT = 0.8

Period = Literal["hour", "day", "week", "month"]
Fraction = Annotated[float, Meta(gt=0, le=1)]
LimitState = Literal["ok", "warning", "reached"]
Account = tuple[str, str]  # a limit's name, and the loop if it holds for each loop, else ""

DIGITS = 9  # sums of prices are rounded, or ten requests of $0.10 would stay below $1


class LimitTable(Value, frozen=True, kw_only=True):
    """A limit as a file declares it."""

    selector: str | None = None
    definition: str | None = None
    all: bool = False
    dollars: Dollars
    per: Period | None = None
    zone: str | None = None
    each_loop: bool = False
    warn_at: Fraction = WARN_AT
    then_model: str | None = None


class SpendTerms(Value, frozen=True, kw_only=True):
    select: Select
    dollars: float
    per: Period | None = None  # None is for good
    zone: str | None = None
    each_loop: bool = False
    warn_at: float = WARN_AT
    then_model: str | None = None
    # While `dollars` is changed for a time: until when, and what it is afterwards.
    until: Instant | None = None
    usual: float | None = None


class SpendLimitSet(SpendTerms, frozen=True, kw_only=True):
    pass


class SpendLimitRemoved(SpendTerms, frozen=True, kw_only=True):
    pass


class SpendLimit(SpendTerms, frozen=True, kw_only=True, cache_hash=True):
    """A limit in force, with the version and the hash of the record that set it."""

    name: str
    version: int
    record_hash: str
    # If `select` is confined to teams: the patterns of the definitions that those own now.
    owned: tuple[str, ...] = ()

    def account(self, loop: str) -> Account:
        return self.name, loop if self.each_loop else ""


class Standing(Value, frozen=True, kw_only=True):
    """How one account of a limit stands in the present window. Amounts are in US dollars."""

    limit: str
    loop: str = ""  # if the limit holds for each loop
    dollars: float
    spent: float = 0
    lapsed: float = 0  # granted to clients that have gone silent, so it counts as spent
    held: float = 0  # granted to the other clients, the one that asks included
    granted: float = 0  # to the client that asks
    clients: int = 1  # how many share what is left in an outage
    resets_at: Instant | None = None
    counting: bool = False  # earlier spend is still being read, so `spent` may be too low

    @property
    def left(self) -> float:
        return round(self.dollars - self.spent - self.lapsed, DIGITS)

    @property
    def free(self) -> float:
        """What is neither spent nor granted. It is negative if too much is."""
        return round(self.left - self.held, DIGITS)

    @property
    def is_reached(self) -> bool:
        return self.left <= 0


class SpendMark(Standing, frozen=True, kw_only=True):
    """An account, as it stood when it passed a mark."""

    per: Period | None = None
    then_model: str | None = None


class SpendWarned(SpendMark, frozen=True, kw_only=True):
    pass


class SpendReached(SpendMark, frozen=True, kw_only=True):
    pass


SpendEvent = SpendLimitSet | SpendLimitRemoved | SpendWarned | SpendReached


class Grant(Value, frozen=True, kw_only=True):
    """What a client may spend beyond all that it had reported when it asked."""

    limit: str
    loop: str = ""
    dollars: float


class LeaseGranted(Value, frozen=True, kw_only=True):
    """Each grant replaces the client's earlier one from the same account."""

    serial: int  # a record with a lower serial than the client's last is outdated
    grants: tuple[Grant, ...]


class Ask(Value, frozen=True, kw_only=True):
    """A client's wish for one account. With no amounts, it gives its grant back."""

    limit: str
    loop: str = ""
    keep: Dollars = 0  # of its present grant, which it goes on spending while it asks
    want: Dollars = 0  # more
    turn: tuple[str, str] | None = None  # with `want`: a loop under the limit, and its open turn


class SpendLimitReport(SpendLimit, frozen=True, kw_only=True, omit_defaults=False):
    """For a limit on each loop, the amounts are those of `loop`, by default the dearest."""

    updated_at: Instant
    updated_by: str
    reason: str | None
    state: LimitState
    spent: float
    lapsed: float
    held: float
    resets_at: Instant | None
    counting: bool
    loop: str | None = None
    loops_reached: int = 0
    old_news: bool = False  # it is for each loop, and none has passed a mark in the last day
