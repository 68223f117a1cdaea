"""Tells which loops a listing wants, quickly enough to look at a whole fleet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from heapq import merge
from itertools import chain, compress, groupby
from operator import not_

from ...domain.diversion import diverted
from ...events.loop import Handle
from ...events.queries import ListLoops
from ...events.selector import as_labels, matches, requirements
from ...projections.live.groups import Group
from ...projections.live.packing import Packed
from ...projections.live.shelf import Shelf
from ..state.journal_view import JournalView


class LoopFilter:
    def __init__(self, query: ListLoops, journal: JournalView) -> None:
        self.has_selected = False  # whether any loop's labels have matched, or might
        self._query, self._journal = query, journal
        self._search = (query.search or "").lower()
        self._is_wanted, self._may_match = cache(self._judge_group), cache(self._judge_shape)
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

    def _sift(self, awake: list[str], shelved: Iterable[Packed]) -> list[str]:
        """Leaves the loops that may match. An awake one that is in no group yet always may."""
        groups = [*map(self._journal.groups.by_loop.get, awake)]
        found = [loop.name for loop in shelved if self._may_match(loop.shape)]
        found += compress(awake, map(not_, groups))
        if self.has_selected and not any(map(self._is_wanted, filter(None, {*groups}))):
            return found
        loops = {name: it.labels[name] for name, it in zip(awake, groups, strict=True) if it}
        words = chain(loops, *loops.values(), *(labels.values() for labels in loops.values()))
        if self._text not in "\n".join(words).lower():
            return found
        selected = (name for name, labels in loops.items() if self.selects(name, labels))
        return found + [it for it in selected if self._is_wanted(self._journal.groups.by_loop[it])]

    def _judge_shape(self, shape: bytes) -> bool:
        """A resting loop is swept as it is listed, which may give it another mode or model."""
        query, fleet, handle = self._query, self._journal.fleet, Packed("", shape, b"").handle
        if query.definition not in (None, handle.definition.name):
            may_match = False
        elif handle.overrides:
            may_match = True
        elif query.mode not in (None, handle.mode):
            may_match = any(it.terms.set.mode == query.mode for it in fleet.overrides.values())
        else:
            may_move = fleet.overrides or handle.definition.name in fleet.rollouts
            may_match = bool(may_move) or self.matches(handle)
        self.has_selected |= not may_match  # the labels of its loops go unseen
        return may_match

    def _judge_group(self, group: Group) -> bool:
        handle = diverted(group.handle, self._journal.failovers.now)
        return has_status(handle.status, self._query) and self.matches(handle)


def has_status(status: str, query: ListLoops) -> bool:
    if query.status == "live":
        return status in ("running", "stopping")
    return query.status in (status, "all") or (query.status is None and status != "resting")


def _mentions(text: str, name: str, labels: Mapping[str, str]) -> bool:
    return text in "\n".join((name, *labels.values())).lower() or text in map(str.lower, labels)
