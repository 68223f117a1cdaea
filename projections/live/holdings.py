"""Where a replica holds each aggregate: as an object or, for a loop that is over, on a shelf.

Reading a shelved loop leaves it there. A record of its own or a turn takes it off.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

from sortedcontainers import SortedList

from ...domain.loop import Loop
from .packing import Fields, Packed, pack, unpack
from .replayed import Replayed
from .shelf import PAST_ALL, Shelf

_LENT, _SIFTED = 256, 512


class Holdings:
    def __init__(self) -> None:
        self.objects: dict[str, Replayed[Any]] = {}  # by aggregate, such as "loop.billing-7"
        self.resting, self.stopped = Shelf(), Shelf()
        self.unread = Shelf()  # the awake loops of a snapshot, until each is first used
        self.awake = SortedList()  # the names of the loops on neither of the first two shelves
        self.on_resting: Callable[[Packed, int], None] = lambda loop, change: None  # 1 or -1
        # A request may still hold a shelved loop's object, which must get the loop's next record.
        self._lent: WeakValueDictionary[str, Replayed[Loop]] = WeakValueDictionary()
        self._lent_lately: deque[Replayed[Loop]] = deque(maxlen=_LENT)

    def get(self, aggregate: str) -> Replayed[Any] | None:
        return self.objects.get(aggregate) or self._unpacked(aggregate)

    def __getitem__(self, aggregate: str) -> Replayed[Any]:
        return self.get(aggregate) or self.objects[aggregate]

    def awake_loop(self, name: str) -> Replayed[Loop] | None:
        """The loop, unless it is unknown or shelved."""
        if (loop := self.objects.get(f"loop.{name}")) is None and (it := self.unread.take(name)):
            loop = self.objects[f"loop.{name}"] = unpack(it)
        return loop

    def shelved(self, name: str) -> Packed | None:
        if f"loop.{name}" in self.objects:
            return None
        return self.resting.find(name) or self.stopped.find(name)

    def shelve(self, loop: Replayed[Loop]) -> None:
        packed = pack(loop)
        self._lent[packed.name] = self.objects.pop(f"loop.{packed.name}")
        self.awake.remove(packed.name)
        if loop.aggregate.status == "stopped":
            self.stopped.put(packed)
        else:
            self.resting.put(packed)
            self.on_resting(packed, 1)

    def wake(self, name: str) -> Replayed[Loop] | None:
        """Returns the loop, after taking it off any shelf that it is on."""
        if loop := self.awake_loop(name):
            return loop
        if packed := self.resting.take(name):
            self.on_resting(packed, -1)
        elif not (packed := self.stopped.take(name)):
            return None
        self.awake.add(name)
        loop = self._lent.pop(name) if name in self._lent else unpack(packed)
        self.objects[f"loop.{name}"] = loop
        return loop

    def sifted(
        self,
        after: str,
        shelves: Sequence[Shelf],
        text: str,
        sift: Callable[[list[str], Iterable[Fields]], Iterable[str]],
    ) -> Iterator[str]:
        """The awake loops and those on these shelves, in order, less most that are not wanted.

        It leaves out the shelved ones without `text`, and all that `sift` drops. One name in some
        hundreds comes anyway, so that the caller can pause. Loops may move meanwhile.
        """
        while after != PAST_ALL:
            index = self.awake.bisect_right(after) + _SIFTED
            ahead = [
                *self.awake[index : index + 1],
                *(it.name_ahead(after, _SIFTED) for it in shelves),
            ]
            until = min(filter(None, ahead), default=PAST_ALL)
            awake = [*self.awake.irange(after, until, inclusive=(False, True))]
            shelved = chain(*(shelf.mentioning(text, after, until) for shelf in shelves))
            yield from sorted({*sift(awake, shelved), until} - {PAST_ALL})
            after = until

    def load(self, resting: list[bytes], stopped: list[bytes], awake: list[bytes]) -> None:
        """Takes what three shelves have saved."""
        self.resting.load(resting)
        self.stopped.load(stopped)
        self.unread.load(awake)
        self.awake.update(loop.name for loop in self.unread.after(""))

    def _unpacked(self, aggregate: str) -> Replayed[Loop] | None:
        kind, _, name = aggregate.partition(".")
        if kind != "loop":
            return None
        loop = self._lent.get(name) or self.awake_loop(name)
        if loop is None and (packed := self.shelved(name)):
            loop = self._lent[name] = unpack(packed)
            self._lent_lately.append(loop)
        return loop
