"""How many loops are on each revision. Stopped loops are counted apart."""

from collections import defaultdict

from msgspec import msgpack

from ...domain.loop import Loop
from ...events.loop import Revision
from .replayed import Replayed


class Census:
    def __init__(self) -> None:
        self.by_revision = defaultdict[Revision, int](int)
        self.stopped = 0

    def add(self, replayed: Replayed[Loop], count: int) -> None:
        """Call it with -1 before a loop's record, and with 1 after."""
        loop = replayed.aggregate
        if loop.status == "stopped":
            self.stopped += count
        else:
            self.by_revision[loop.basis.definition] += count

    def save(self) -> bytes:
        return msgpack.encode(([*self.by_revision.items()], self.stopped))

    def load(self, saved: bytes) -> None:
        counts, self.stopped = msgpack.decode(saved, type=tuple[list[tuple[Revision, int]], int])
        self.by_revision.update(counts)
