"""The read-only view of a loop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any

from ..domain.diversion import diverted
from ..events.catalog import Runtime
from ..events.diversion import Diversion
from ..events.loop import Handle, Revision, Selection, Status
from ..events.model import Model
from ..events.record import Record
from .records.feed import Feed


def _field(name: str) -> Any:
    return property(attrgetter(f"_feed.handle.{name}"))


class LiveHandle:
    """A Handle that keeps itself current. Reading it does no I/O, and it never goes backwards."""

    id: str = _field("id")
    version: int = _field("version")
    status: Status = _field("status")
    definition: Revision = _field("definition")
    catalog: Revision | None = _field("catalog")
    labels: Mapping[str, str] = _field("labels")
    mode: str = _field("mode")
    modes: tuple[str, ...] = _field("modes")
    model: Model | None = _field("model")
    model_alias: str | None = _field("model_alias")
    effort: str = _field("effort")
    runtime: Runtime | None = _field("runtime")
    overrides: tuple[str, ...] = _field("overrides")
    updated_at: datetime = _field("updated_at")
    updated_by: str = _field("updated_by")
    idle: float | None = _field("idle")
    fallbacks: tuple[Selection, ...] = _field("fallbacks")
    failover: str | None = _field("failover")
    diverted_by: Diversion | None = _field("diverted_by")

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} v{self.version} {self.status}>"

    @property
    def current(self) -> Handle:
        """An immutable snapshot, whose fields all belong to one version."""
        return self._feed.handle

    @property
    def age(self) -> float:
        """Seconds since the service last confirmed the Handle; 1.5 at most while all is well."""
        return monotonic() - self._feed.confirmed_at

    async def updates(self) -> AsyncIterator[Handle]:
        """The Handle after each later record, once and in order, and when a failover moves it.

        Raises `journal_replaced` if the journal loses what this Handle holds.
        """
        handles: asyncio.Queue[Handle | None] = asyncio.Queue()
        feed, last = self._feed, self.current

        def listen(_: Record[Any] | None, handle: Handle) -> None:
            nonlocal last
            is_moved = handle.version == last.version and not handle.runs_like(last)
            if is_moved or handle.version > last.version:
                handles.put_nowait(last := handle)

        def on_failover() -> None:
            listen(None, diverted(feed.folded, feed.failovers.now))

        feed.listeners.add(listen)
        feed.failovers.listeners.add(on_failover)
        feed.on_loss.add(end := partial(handles.put_nowait, None))
        try:
            while not feed.lost and (handle := await handles.get()):
                yield handle
            raise feed.loss
        finally:
            feed.listeners.discard(listen)
            feed.failovers.listeners.discard(on_failover)
            feed.on_loss.discard(end)
