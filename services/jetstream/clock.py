"""The time as NATS has it. Leases, deadlines and expiry go by this, never by our own clock."""

import time
from datetime import UTC, datetime

_offset = time.time() - time.monotonic()  # until the journal's leader first gives its time


def now() -> datetime:
    return datetime.fromtimestamp(time.monotonic() + _offset, UTC)


def set_clock(reading: datetime, asked_at: float, answered_at: float) -> None:
    """Moves our offset just enough to fit a reading taken between two monotonic instants."""
    global _offset
    seconds = reading.timestamp()
    _offset = min(max(_offset, seconds - answered_at), seconds - asked_at)


def skew() -> float:
    """How many seconds this machine's clock is ahead of NATS's."""
    return time.time() - time.monotonic() - _offset
