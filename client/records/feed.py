"""A client's copy of one loop, which it keeps current record by record."""

import asyncio
import logging
from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any

from msgspec.structs import replace

from ...domain.diversion import diverted
from ...events.diversion import NO_FAILOVERS
from ...events.errors import ChangeError
from ...events.loop import Handle, Setting
from ...events.record import Record, digest
from ...projections.handle import fold
from .failovers import KnownFailovers

log = logging.getLogger("loopsteer")

Listener = Callable[[Record[Any], Handle], None]


class Freshness:
    """A time that many feeds share: when the service last confirmed that they missed nothing."""

    confirmed_at = -inf


class Feed:
    """A loop's latest Handle.

    `latest` may come from a reply, and so be ahead of `folded`, which comes from the records.
    Listeners get each record once and in order.
    """

    def __init__(
        self, handle: Handle, record_hash: str, asked_at: float, failovers: KnownFailovers
    ) -> None:
        self.latest = self.folded = handle  # with no failover applied
        self.failovers = failovers
        # A cache for `handle`: its inputs and its result.
        self._diverted = handle, NO_FAILOVERS, handle
        self.digest = record_hash  # of the last record folded
        self.highest_seen = 0  # the highest version in any event, even one that was not folded
        self._confirmed_at = asked_at
        self._shared: Freshness | None = None
        self.listeners: set[Listener] = set()
        self.lost = False  # whether the journal lacks what we hold
        self.suspect = False  # an event did not fit, so the service must be asked
        self.used_at = asked_at
        self.starting: asyncio.Task[None] | None = None  # set until an offline start is stored
        self.on_change: Callable[[Feed], None] | None = None
        self.on_loss: set[Callable[[], None]] = set()

    @property
    def handle(self) -> Handle:
        """The latest Handle with the known failovers applied. It is worked out only when read."""
        latest, failovers = self.latest, self.failovers.now
        if not failovers.active:
            return latest
        of, under, handle = self._diverted
        if of is not latest or under is not failovers:
            self._diverted = latest, failovers, (handle := diverted(latest, failovers))
        return handle

    @property
    def confirmed_at(self) -> float:
        return max(self._confirmed_at, self._shared.confirmed_at if self._shared else -inf)

    def share(self, freshness: Freshness | None) -> None:
        """Uses a shared time of confirmation from now on, or with None its own again."""
        self._confirmed_at, self._shared = self.confirmed_at, freshness

    def learn(self, handle: Handle) -> None:
        """Takes a Handle if it is newer. At one version, an undiverted one beats a diverted one."""
        known = self.latest
        is_newer = (handle.version, not handle.diverted_by) > (known.version, not known.diverted_by)
        if is_newer and not self.lost:
            self.latest = handle
            if self.on_change:
                self.on_change(self)

    def become(self, handle: Handle, record_hash: str) -> None:
        """Replaces the Handle of a loop that began offline with the journal's."""
        self.folded, self.digest, self.starting = handle, record_hash, None
        self.learn(handle)

    def confirm(self, handle: Handle, asked_at: float) -> None:
        """Takes in a Handle that the service gave as the latest."""
        self.learn(handle)
        if not self.lost:
            self._confirmed_at = max(self._confirmed_at, asked_at)

    def take(self, record: Record[Any], stored: bytes) -> None:
        """Folds a record, if it is the loop's next and holds a setting that we can read."""
        if record.prev == self.digest and isinstance(record.data, Setting):
            self.lost = False
            self.folded, self.digest = fold(self.folded, record), digest(stored)
            self.learn(self.folded)
            for listener in [*self.listeners]:
                listener(record, diverted(self.folded, self.failovers.now))

    def lose(self) -> None:
        if not self.lost:
            self.lost = True
            self.share(None)
            log.error("%s", self.loss)
            for tell in [*self.on_loss]:
                tell()

    @property
    def loss(self) -> ChangeError:
        name, version = self.handle.id, self.handle.version
        message = (
            f"the journal no longer holds version {version} of {name}: it was replaced, or went "
            "back to an older copy. Check the loop's setting, then start or open it again"
        )
        return ChangeError("journal_replaced", message, version=version)


def compact(handle: Handle) -> Handle:
    """Returns an equal Handle that shares its common parts with others, to save memory."""
    parts = handle.definition, handle.modes, handle.model, handle.fallbacks, handle.diverted_by
    definition, modes, model, fallbacks, by = _interned(parts)
    return replace(
        handle, definition=definition, modes=modes, model=model, fallbacks=fallbacks, diverted_by=by
    )


@lru_cache(maxsize=256)
def _interned(parts: Any) -> Any:
    return parts


def contradicts(latest: Handle, held: Handle) -> bool:
    """Whether the journal has lost the Handle that we `held` when we asked for the `latest`."""
    return latest.version <= held.version and latest.updated_at != held.updated_at
