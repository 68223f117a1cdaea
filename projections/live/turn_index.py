"""Where the records of each turn are, in 16 bytes for each."""

from struct import Struct

_ENTRY = Struct("=qq")  # the hash of a loop and a turn; the position, negative for an end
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
        key = hash((loop, turn))
        entry = _ENTRY.pack(key, -position if ends else position)
        self._newer.setdefault(key % _BUCKETS, bytearray()).extend(entry)

    def positions(self, loop: str, turn: str) -> list[int]:
        return sorted({abs(position) for position in self._entries(loop, turn)})

    def has_ended(self, loop: str, turn: str) -> bool:
        return any(position < 0 for position in self._entries(loop, turn))

    def _entries(self, loop: str, turn: str) -> list[int]:
        key, found = hash((loop, turn)), []
        wanted = _ENTRY.pack(key, 0)[:8]
        for generation in (self._older, self._newer):
            bucket, at = generation.get(key % _BUCKETS, b""), -1
            while (at := bucket.find(wanted, at + 1)) >= 0:
                if at % _ENTRY.size == 0:
                    found.append(_ENTRY.unpack_from(bucket, at)[1])
        return found
