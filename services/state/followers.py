"""Which client follows which loops, and the records that each has yet to hear.

Every replica gets every `news` query, so each knows every follower, and any can answer for another
that dies. Nothing is stored: a replica that does not know a follower has it name its loops again.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from ...events import limits
from ...events.queries import GetNews
from ...events.replies import FLEET_WIDE

_FORGOTTEN_AFTER = 30.0  # seconds with no question
_MOST_UNHEARD = 100_000  # records. A follower that is further behind begins again.
_LARGEST = 256 * limits.KIB  # a larger record might not fit a reply
_SWEEPING_KINDS = "override", "rollout", "definition"


class News(NamedTuple):
    position: int
    loop: str
    stored: bytes | None  # None if the client must ask for the loop by name


@dataclass(slots=True, eq=False)
class Follower:
    id: str
    number: int = 0  # of its latest question
    expires_at: float = 0.0
    loops: set[str] = field(default_factory=set)
    unheard: list[News] = field(default_factory=list)
    woken: asyncio.Event = field(default_factory=asyncio.Event)  # ends its question's wait


class Followers:
    def __init__(self) -> None:
        self.fleet_wide_at = 0  # the position of the latest record that every client must learn of
        self.sweep_at = 0  # and of the latest that may have left a resting loop behind
        self._by_id: dict[str, Follower] = {}  # the longest silent first
        self._by_loop: dict[str, tuple[Follower, ...]] = {}

    def asks(self, query: GetNews) -> Follower | None:
        """Takes in a question. Returns None if this replica has missed an earlier one."""
        while self._by_id and (oldest := next(iter(self._by_id.values()))).expires_at < monotonic():
            self._forget(oldest)
        follower = self._by_id.get(query.follower)
        if query.answered > (follower.number if follower else 0):
            return None
        if follower and query.number < follower.number:
            return None  # it was delayed, and its client has gone on
        if follower and not query.answered:
            self._forget(follower)
        follower = self._by_id.pop(query.follower, None) or Follower(query.follower)
        self._by_id[follower.id] = follower
        follower.woken.set()  # its client no longer waits for the answer to the last question
        follower.woken = asyncio.Event()
        follower.number, follower.expires_at = query.number, monotonic() + _FORGOTTEN_AFTER
        follower.unheard = [news for news in follower.unheard if news.position > query.after]
        self._unfollow(follower, query.leave)
        return follower

    def follow(self, follower: Follower, loop: str, changed_at: int) -> None:
        """Adds a loop. Another replica may answer first, from before the loop's latest record."""
        if loop not in follower.loops:
            follower.loops.add(loop)
            self._by_loop[loop] = *self._by_loop.get(loop, ()), follower
            follower.unheard.append(News(changed_at, loop, None))

    def add(
        self, position: int, aggregate: str, stored: bytes | None, may_sweep: bool = True
    ) -> None:
        """Takes the journal's next record, or None in place of a corrupt one."""
        kind, _, name = aggregate.partition(".")
        if kind == "loop":
            stored = stored if stored and len(stored) <= _LARGEST else None
            for follower in self._by_loop.get(name, ()):
                follower.unheard.append(News(position, name, stored))
                follower.woken.set()
                if len(follower.unheard) > _MOST_UNHEARD or follower.expires_at < monotonic():
                    self._forget(follower)
        if may_sweep and kind in _SWEEPING_KINDS:
            self.sweep_at = position
        if kind in FLEET_WIDE:
            self.fleet_wide_at = position
            self.wake_all()

    def wake_all(self) -> None:
        for follower in self._by_id.values():
            follower.woken.set()

    def is_answering(self, follower: Follower, query: GetNews) -> bool:
        """False once the follower has asked again, or is forgotten."""
        return self._by_id.get(follower.id) is follower and follower.number == query.number

    def _forget(self, follower: Follower) -> None:
        del self._by_id[follower.id]
        self._unfollow(follower, [*follower.loops])
        follower.woken.set()

    def _unfollow(self, follower: Follower, loops: Iterable[str]) -> None:
        for loop in follower.loops.intersection(loops):
            follower.loops.remove(loop)
            if others := tuple(it for it in self._by_loop.pop(loop) if it is not follower):
                self._by_loop[loop] = others
