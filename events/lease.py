"""The events of a client's lease, which holds all of that client's turns open."""

from .spend import TurnSpent
from .spend_limit import LeaseGranted
from .value import Instant, Value


class LeaseRenewed(Value, frozen=True, kw_only=True):
    lease: float
    expires_at: Instant
    complete_at: Instant | None = None  # every turn that the client had begun by then is recorded


class LeaseEnded(Value, frozen=True, kw_only=True):
    """The lease was released, or expired. An expiry is ignored if a renewal came first."""

    lapsed_at: Instant | None = None  # the `expires_at` that passed


class LeaseSpent(Value, frozen=True, kw_only=True):
    """What some of a client's open turns have spent so far. One record serves many turns."""

    turns: tuple[TurnSpent, ...]


LeaseEvent = LeaseRenewed | LeaseEnded | LeaseSpent | LeaseGranted
