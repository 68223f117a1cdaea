"""Packed loops in the order of their names. Each is one bytes object, which saves most memory."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, repeat

from msgspec import msgpack
from sortedcontainers import SortedList

from .packing import Fields, Packed

PAST_ALL = "~"  # sorts after every name
_NUMBER = 4  # bytes, of a shape's number. An entry is a name, a zero, that number and the rest.
_SAMPLE = 100_000  # loops, which a command has the time to look at


class Shelf:
    def __init__(self) -> None:
        self._entries = SortedList()
        self._shapes: dict[bytes, bytes] = {}  # by number
        self._numbers: dict[bytes, bytes] = {}  # by shape
        self._uses = Counter[bytes]()  # by number
        self._last_number = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, loop: Packed) -> None:
        if (number := self._numbers.get(loop.shape)) is None:
            self._last_number += 1
            number = self._numbers[loop.shape] = self._last_number.to_bytes(_NUMBER)
            self._shapes[number] = loop.shape
        self._uses[number] += 1
        self._entries.add(b"%b\0%b%b" % (loop.name.encode(), number, loop.own))

    def find(self, name: str) -> Packed | None:
        return _packed(entry, self._shapes) if (entry := self._entry(name)) else None

    def take(self, name: str) -> Packed | None:
        if (entry := self._entry(name)) is None:
            return None
        loop = _packed(entry, self._shapes)
        self._entries.remove(entry)
        self._uses[number := self._numbers[loop.shape]] -= 1
        if not self._uses[number]:
            del self._uses[number], self._shapes[number], self._numbers[loop.shape]
        return loop

    def after(self, name: str, most: int | None = None) -> list[Packed]:
        following = self._entries.irange(name.encode(errors="replace") + b"\1")
        return [_packed(entry, self._shapes) for entry in islice(following, most)]

    def name_ahead(self, name: str, places: int) -> str | None:
        """The name that comes so many places after this one, if the shelf is that long."""
        index = self._entries.bisect_left(name.encode(errors="replace") + b"\1") + places
        return _packed(self._entries[index], self._shapes).name if index < len(self) else None

    def mentioning(self, text: str, after: str, until: str) -> Iterator[Fields]:
        """The loops between two names whose bytes hold this text, which is in lower case."""
        ends = (name.encode(errors="replace") + b"\1" for name in (after, until))
        entries, wanted = self._entries.irange(*ends), text.encode()
        found = [it for it in entries if wanted in it.lower()] if text else [*entries]
        return _fields(found, self._shapes)

    def shapes(self) -> Iterator[tuple[Packed, int]]:
        """Each shape, as a loop with nothing of its own, and how many loops have it."""
        return ((Packed("", self._shapes[it], b""), count) for it, count in self._uses.items())

    def sample(self) -> tuple[int, Iterator[Fields]]:
        """All loops or, of very many, an even sample, with how many loops each stands for."""
        step = (len(self) - 1) // _SAMPLE + 1 or 1
        return step, _fields([*islice(self._entries, 0, None, step)], {**self._shapes})

    def save(self) -> list[bytes]:
        return [*self._entries, msgpack.encode((self._shapes, self._uses, self._last_number))]

    def load(self, saved: list[bytes]) -> None:
        self._shapes, uses, self._last_number = msgpack.decode(saved.pop())
        self._numbers = {shape: number for number, shape in self._shapes.items()}
        self._entries, self._uses = SortedList(saved), Counter(uses)

    def _entry(self, name: str) -> bytes | None:
        if not self._shapes:
            return None
        start = name.encode(errors="replace") + b"\0"
        entry: bytes = next(self._entries.irange(start), b"")
        return entry if entry.startswith(start) else None


def _packed(entry: bytes, shapes: dict[bytes, bytes]) -> Packed:
    name, _, rest = entry.partition(b"\0")
    return Packed(name.decode(), shapes[rest[:_NUMBER]], rest[_NUMBER:])


def _fields(entries: list[bytes], shapes: dict[bytes, bytes]) -> Iterator[Fields]:
    """For a scan of a whole shelf, where making each a `Packed` would double the time."""
    cut = map(bytes.partition, entries, repeat(b"\0"))
    return ((name.decode(), shapes[it[:_NUMBER]], it[_NUMBER:]) for name, _, it in cut)
