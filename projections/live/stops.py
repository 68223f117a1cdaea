"""Which loops are stopping, so that their stops can be finished with no scan."""

from typing import Any

from msgspec import msgpack

from ...events.loop import Stopped, Stopping
from ...events.record import Record


class Stops:
    def __init__(self) -> None:
        self.stopping: set[str] = set()

    def add(self, record: Record[Any]) -> None:
        event = type(record.data)
        if event is Stopping:
            self.stopping.add(record.subject)
        elif event is Stopped:
            self.stopping.discard(record.subject)

    def save(self) -> bytes:
        return msgpack.encode(self.stopping)

    def load(self, saved: bytes) -> None:
        self.stopping = {*msgpack.decode(saved)}
