"""Tells which loops a listing wants, quickly enough to look at a whole fleet."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from heapq import merge
from itertools import chain, compress, groupby
from operator import not_

from msgspec.structs import replace

from ...domain.diversion import diverted
from ...domain.fleet import Fleet
from ...domain.sorting import Selecting, Sorter
from ...events.loop import Handle
from ...events.queries import ListLoops
from ...events.selector import as_labels, matches, requirements
from ...projections.handle import handle_of
from ...projections.live.groups import Group
from ...projections.live.packing import Fields, OfOneShape, Packed, by_shape, unpack
from ...projections.live.shelf import Shelf
from ..state.journal_view import JournalView


class LoopFilter:
    def __init__(self, query: ListLoops, journal: JournalView) -> None:
        self.has_selected = False  # whether any loop's labels have matched, or might
        self._query, self._journal = query, journal
        self._search = (query.search or "").lower()
        self._is_wanted = cache(self._judge_group)
        self._sorter = Sorter(_deciding(query, journal.fleet))
        self._will_match: dict[tuple[bytes, Hashable], bool] = {}  # by shape and sorter's key
        # Plain labels are far quicker to match than a selector is.
        plain = query.selector and as_labels(query.selector, query.labels)
        self._labels, self._selector = (plain, None) if plain else (query.labels, query.selector)
        keys = (it.key for it in requirements(self._selector) if not it.negated)
        longest = max(self._search, *self._labels.values(), *keys, "", key=len)
        # What each wanted loop's name or labels contain. Bytes know only ASCII's letter case.
        self._text = longest.lower() if longest.isascii() else ""

    def candidates(self, shelves: Sequence[Shelf]) -> Iterator[str]:
        """The loops that may match, awake or on these shelves, and corrupt ones, in order."""
        after = self._query.after or ""
        sifted = self._journal.replayed.sifted(after, shelves, self._text, self._sift)
        stopped = (aggregate.partition(".") for aggregate in self._journal.corrupt)
        corrupt = sorted(name for kind, _, name in stopped if kind == "loop" and name > after)
        return (name for name, _ in groupby(merge(sifted, corrupt)))

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        is_found = not self._search or _mentions(self._search, name, labels)
        is_selected = is_found and matches(labels, self._labels, self._selector)
        self.has_selected |= is_selected
        return is_selected

    def matches(self, handle: Handle) -> bool:
        query = self._query
        return (
            query.definition in (None, handle.definition.name)
            and query.mode in (None, handle.mode)
            and query.model in (None, handle.model_alias, handle.model and handle.model.name)
        )

    def _sift(self, awake: list[str], shelved: Iterable[Fields]) -> Iterator[str]:
        """Yields the loops that may match."""
        yield from self._sift_awake(awake)
        for loops in by_shape(shelved):
            yield from self._sift_shelved(loops)

    def _sift_awake(self, awake: list[str]) -> Iterator[str]:
        groups = [*map(self._journal.groups.by_loop.get, awake)]
        yield from compress(awake, map(not_, groups))  # these are in no group yet
        if self.has_selected and not any(map(self._is_wanted, filter(None, {*groups}))):
            return
        loops = {name: it.labels[name] for name, it in zip(awake, groups, strict=True) if it}
        words = chain(loops, *loops.values(), *(labels.values() for labels in loops.values()))
        if self._text in "\n".join(words).lower():
            selected = (name for name, labels in loops.items() if self.selects(name, labels))
            yield from (it for it in selected if self._is_wanted(self._journal.groups.by_loop[it]))

    def _sift_shelved(self, loops: OfOneShape) -> Iterator[str]:
        """A resting loop is listed as it will wake. One loop stands for those treated alike."""
        for key, names in self._sorter.sort(loops.definition, [*loops.own], loops.labels_of, ()):
            if (loops.shape, key) not in self._will_match:
                self._will_match[loops.shape, key] = self._judge_shelved(loops.packed(names[0]))
            if self._will_match[loops.shape, key]:
                yield from names
            else:
                self.has_selected = True  # we have not read their labels, which might match

    def _judge_shelved(self, packed: Packed) -> bool:
        shelved = unpack(packed)
        loop = shelved.aggregate.once_swept(self._journal.fleet)
        handle = handle_of(loop.basis, replace(shelved.latest, data=loop.setting))
        return self.matches(diverted(handle, self._journal.failovers.now))

    def _judge_group(self, group: Group) -> bool:
        handle = diverted(group.handle, self._journal.failovers.now)
        return has_status(handle.status, self._query) and self.matches(handle)


def has_status(status: str, query: ListLoops) -> bool:
    if query.status == "live":
        return status in ("running", "stopping")
    return query.status in (status, "all") or (query.status is None and status != "resting")


def _deciding(query: ListLoops, fleet: Fleet) -> list[Selecting]:
    """The overrides and rollouts on which it can depend whether a resting loop will match."""
    modes_may_change = any(it.terms.set.mode is not None for it in fleet.overrides.values())
    if query.model or (query.mode is not None and modes_may_change):
        return [*fleet.overrides.values(), *fleet.rollouts.values()]
    return []


def _mentions(text: str, name: str, labels: Mapping[str, str]) -> bool:
    return text in "\n".join((name, *labels.values())).lower() or text in map(str.lower, labels)
