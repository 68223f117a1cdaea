"""Makes Python's garbage collector run less often, in a process with thousands of turns open.

A turn's objects live for minutes and form no cycles, so collecting frees none of them, yet at
Python's default threshold it takes 40% of such a client's CPU. The threshold is the process's, so
it follows the turns of all clients together. One that the program has set itself is left alone.
"""

import gc
import os
import sys
import threading

_MANY_TURNS = 1000
_OBJECTS_PER_TURN = 150  # with those of a small agent
_DEFAULT = 700 if sys.version_info < (3, 13) else 2000  # new objects that start a collection

_turns_by_client: dict[str, int] = {}  # what the threshold is sized for
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def adjust(client: str, open_turns: int) -> None:
    """Sets the threshold anew if this client's open turns have doubled or halved."""
    sized_for = _turns_by_client.get(client, 0)
    if sized_for // 2 <= open_turns < max(2 * sized_for, _MANY_TURNS):
        return
    with _lock:
        is_ours = gc.get_threshold()[0] in (_DEFAULT, _threshold())
        _turns_by_client.pop(client, None)
        if open_turns >= _MANY_TURNS:
            _turns_by_client[client] = open_turns
        if is_ours:
            gc.set_threshold(_threshold())


def _threshold() -> int:
    return 2 * _OBJECTS_PER_TURN * sum(_turns_by_client.values()) or _DEFAULT
