"""Has Python's cycle collector run less often, in a process with thousands of turns open."""

import gc

MANY_TURNS = 2000
# How many new objects start a collection: by default, until Python 3.12 and since; and for us.
_DEFAULTS, _EASED = (700, 2000), 20_000


def ease_collector() -> None:
    """A turn's objects live for minutes and form no cycles, so each collection of them is in vain.

    At Python's default that is 40% of such a client's CPU. A program's own threshold is kept.
    """
    youngest, *older = gc.get_threshold()
    if youngest in _DEFAULTS:
        gc.set_threshold(_EASED, *older)
