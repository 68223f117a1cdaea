"""Which loops are stopping or stopped, so that a scan need not unpack them."""

from typing import Any

from msgspec import msgpack

from ...events.loop import Started, Stopped, Stopping
from ...events.record import Record


class Stops:
    def __init__(self) -> None:
        self.stopping: set[str] = set()
        self.stopped: set[str] = set()

    def add(self, record: Record[Any]) -> None:
        event = type(record.data)
        if event is Stopping:
            self.stopping.add(record.subject)
        elif event is Stopped:
            self.stopping.discard(record.subject)
            self.stopped.add(record.subject)
        elif event is Started:
            self.stopped.discard(record.subject)

    def save(self) -> bytes:
        return msgpack.encode((self.stopping, self.stopped))

    def load(self, saved: bytes) -> None:
        self.stopping, self.stopped = map(set, msgpack.decode(saved))
