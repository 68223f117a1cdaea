"""Has Python's cycle collector run less often, in a process with thousands of turns open."""

import gc

_MANY_TURNS = 1000
_OBJECTS_OF_A_TURN = 150  # with those of a small agent

# How many new objects start a collection: by default, until Python 3.12 and since; and as we set.
_not_the_programs = {700, 2000}


def ease_collector(open_turns: int) -> None:
    """Lets as many objects come as the open turns hold, before the next collection.

    A turn's objects live for minutes and form no cycles, so each collection of them is in vain.
    At Python's default that is 40% of such a client's CPU. A program's own threshold is kept.
    """
    if open_turns % _MANY_TURNS:
        return
    youngest, *older = gc.get_threshold()
    if youngest in _not_the_programs:
        _not_the_programs.add(eased := max(youngest, open_turns * _OBJECTS_OF_A_TURN))
        gc.set_threshold(eased, *older)
