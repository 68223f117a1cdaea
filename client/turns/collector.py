"""Has Python's cycle collector run less often, in a process with thousands of turns open."""

import gc

_MANY_TURNS = 1000
_OBJECTS_OF_A_TURN = 150  # with those of a small agent
_DEFAULTS = 700, 2000  # new objects that start a collection, until Python 3.12 and since


class Collector:
    """Lets about as many objects come as the open turns hold, before the next collection.

    A turn's objects live for minutes and form no cycles, so each collection of them is in vain.
    At Python's default that is 40% of such a client's CPU. A program's own threshold is kept.
    """

    def __init__(self) -> None:
        self._eased_for = 0  # turns
        self._default = self._ours = 0  # thresholds

    def adjust(self, open_turns: int) -> None:
        if self._eased_for // 2 <= open_turns < max(2 * self._eased_for, _MANY_TURNS):
            return
        self._eased_for = open_turns if open_turns >= _MANY_TURNS else 0
        youngest, *older = gc.get_threshold()
        if youngest in _DEFAULTS:
            self._default = self._ours = youngest
        if youngest == self._ours and self._default:
            self._ours = 2 * self._eased_for * _OBJECTS_OF_A_TURN or self._default
            gc.set_threshold(self._ours, *older)
