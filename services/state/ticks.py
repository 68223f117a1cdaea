"""One beat for all that looks around now and then, so that an idle replica seldom wakes."""

import random
from time import monotonic

TICK = 0.25
_PHASE = random.uniform(0, TICK)  # so that two replicas do not act at the same instant


def until_the_next_tick() -> float:
    """In seconds. A timer can fire a little early, which must not count as another tick."""
    left = TICK - (monotonic() + _PHASE) % TICK
    return left if left > TICK / 10 else left + TICK
