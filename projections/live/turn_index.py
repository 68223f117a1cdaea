"""Where the records of each turn are, in 16 bytes for each."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from struct import Struct

from msgspec import msgpack

_ENTRY = Struct("<Qq")  # the hash of a loop and a turn; the position, negative for an end
_BUCKETS = 4096
GENERATION = 4_000_000  # records. Two generations are kept, so that memory has a bound.


class TurnIndex:
    """Holds every record after `complete_after`, and older ones for the loops in `filled`."""

    def __init__(self) -> None:
        self.begin(0, 0)

    def begin(self, position: int, time: float) -> None:
        """Empties the index, which is then complete for all records after this position."""
        self.complete_after, self.complete_since = self._newer_from = position, time
        self.filled: set[str] = set()
        self._older: dict[int, bytearray] = {}
        self._newer: dict[int, bytearray] = {}
        self._added = 0

    def add(self, loop: str, turn: str, position: int, ends: bool, time: float) -> None:
        """Takes the stream's next record."""
        if self._added >= GENERATION:
            older, boundary = self._newer, self._newer_from
            self.begin(position - 1, time)
            self._older, (self.complete_after, self.complete_since) = older, boundary
        self._added += 1
        self.fill(loop, turn, position, ends)

    def fill(self, loop: str, turn: str, position: int, ends: bool) -> None:
        key = _hash(loop, turn)
        entry = _ENTRY.pack(key, -position if ends else position)
        self._newer.setdefault(key % _BUCKETS, bytearray()).extend(entry)

    def positions(self, loop: str, turn: str) -> list[int]:
        return sorted({abs(position) for position in self._entries(loop, turn)})

    def has_ended(self, loop: str, turn: str) -> bool:
        return any(position < 0 for position in self._entries(loop, turn))

    def save(self) -> Iterator[bytes]:
        """The index as it is now. A bucket only grows, so it is copied only when it is taken."""
        generations = self._older, self._newer
        head = self.complete_after, self.complete_since, self._newer_from, self._added
        sizes = [(bucket, len(bucket)) for each in generations for bucket in each.values()]
        first = msgpack.encode((*head, *([*each] for each in generations)))
        return chain([first], (bytes(bucket[:size]) for bucket, size in sizes))

    def load(self, saved: list[bytes]) -> None:
        saved.reverse()  # each bucket is let go as it is copied
        *head, older, newer = msgpack.decode(saved.pop())
        self.complete_after, self.complete_since, self._newer_from, self._added = head
        self._older = {number: bytearray(saved.pop()) for number in older}
        self._newer = {number: bytearray(saved.pop()) for number in newer}

    def _entries(self, loop: str, turn: str) -> list[int]:
        key, found = _hash(loop, turn), []
        wanted = _ENTRY.pack(key, 0)[:8]
        for generation in (self._older, self._newer):
            bucket, at = generation.get(key % _BUCKETS, b""), -1
            while (at := bucket.find(wanted, at + 1)) >= 0:
                if at % _ENTRY.size == 0:
                    found.append(_ENTRY.unpack_from(bucket, at)[1])
        return found


@lru_cache(maxsize=4096)  # a turn's start is looked up, and folded a moment later
def _hash(loop: str, turn: str) -> int:
    """The same in every process, as a snapshot needs and as Python's own hash is not."""
    return int.from_bytes(blake2b(f"{loop} {turn}".encode(), digest_size=8).digest())
