"""The read-only view of a loop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any

from ..events.catalog import Runtime
from ..events.loop import Handle, Revision, Status
from ..events.model import Model
from ..events.record import Record
from .feed import Feed


class LiveHandle:
    """A Handle that keeps itself current. Reading it does no I/O, and it never goes backwards."""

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
        """Seconds since the service last confirmed it; about 1 at most while all is well."""
        return monotonic() - self._feed.confirmed_at

    async def updates(self) -> AsyncIterator[Handle]:
        """The Handle after each later record, once and in order.

        Raises `journal_replaced` if the journal loses what this Handle holds.
        """
        handles: asyncio.Queue[Handle | None] = asyncio.Queue()
        feed, since = self._feed, self.version

        def listen(_: Record[Any], handle: Handle) -> None:
            if handle.version > since:
                handles.put_nowait(handle)

        feed.listeners.add(listen)
        feed.on_loss.add(end := partial(handles.put_nowait, None))
        try:
            while not feed.lost and (handle := await handles.get()):
                yield handle
            raise feed.loss
        finally:
            feed.listeners.discard(listen)
            feed.on_loss.discard(end)

    @property
    def id(self) -> str:
        return self._feed.handle.id

    @property
    def version(self) -> int:
        return self._feed.handle.version

    @property
    def status(self) -> Status:
        return self._feed.handle.status

    @property
    def definition(self) -> Revision:
        return self._feed.handle.definition

    @property
    def catalog(self) -> Revision | None:
        return self._feed.handle.catalog

    @property
    def labels(self) -> Mapping[str, str]:
        return self._feed.handle.labels

    @property
    def mode(self) -> str:
        return self._feed.handle.mode

    @property
    def modes(self) -> tuple[str, ...]:
        return self._feed.handle.modes

    @property
    def model(self) -> Model | None:
        return self._feed.handle.model

    @property
    def model_alias(self) -> str | None:
        return self._feed.handle.model_alias

    @property
    def effort(self) -> str:
        return self._feed.handle.effort

    @property
    def runtime(self) -> Runtime | None:
        return self._feed.handle.runtime

    @property
    def overrides(self) -> tuple[str, ...]:
        return self._feed.handle.overrides

    @property
    def updated_at(self) -> datetime:
        return self._feed.handle.updated_at

    @property
    def updated_by(self) -> str:
        return self._feed.handle.updated_by
