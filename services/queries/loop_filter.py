"""Tells which loops a listing wants, quickly enough to look at a whole fleet."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from itertools import groupby

from ...events.loop import Handle, Setting
from ...events.queries import ListLoops
from ...events.selector import as_labels, matches, requirements
from ...events.value import EMPTY
from ...projections.live.aggregates import Aggregates
from ...projections.live.holdings import NamedLoops
from ...projections.live.shelf import Shelf


class LoopFilter:
    def __init__(self, query: ListLoops, journal: Aggregates) -> None:
        self.has_selected = False  # whether any loop's labels have matched
        self._query, self._journal = query, journal
        self._search = (query.search or "").lower()
        # Plain labels are far quicker to match than a selector is.
        plain = query.selector and as_labels(query.selector, query.labels)
        self._labels, self._selector = (plain, None) if plain else (query.labels, query.selector)

    def candidates(self, shelves: Sequence[Shelf]) -> Iterator[str]:
        """The loops that may match, awake or on these shelves, and corrupt ones, in order."""
        after, needed = self._query.after or "", requirements(self._selector)
        texts = [self._search, *self._labels.values(), *(it.key for it in needed if not it.negated)]
        sifted = self._journal.replayed.sifted(after, shelves, max(texts, key=len), self._sift)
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

    def _sift(self, loops: NamedLoops) -> NamedLoops:
        """Leaves the loops that may match. Each filter has a pass of its own, with few calls."""
        query, wanted = self._query, self._labels.items()
        if wanted:
            loops = [it for it in loops if wanted <= it[1].basis.labels.items()]
        if self._search:
            loops = [it for it in loops if _mentions(self._search, it[0], it[1].basis.labels)]
        if self._selector:
            loops = [it for it in loops if matches(it[1].basis.labels, EMPTY, self._selector)]
        self.has_selected |= bool(loops)
        if query.definition is not None:
            loops = [it for it in loops if it[1].basis.definition.name == query.definition]
        if query.mode is not None:
            loops = [it for it in loops if it[1].setting.mode == query.mode]
        if query.status in ("stopping", "stopped"):
            loops = [it for it in loops if it[1].status == query.status]
        if query.model is not None:
            loops = [it for it in loops if self._may_run_on(query.model, it[1].setting)]
        return loops

    def _may_run_on(self, model: str, setting: Setting) -> bool:
        if model in (setting.model_alias, setting.model and setting.model.name):
            return True
        return bool(setting.fallbacks and self._journal.failovers.now.active)


def _mentions(text: str, name: str, labels: Mapping[str, str]) -> bool:
    return text in "\n".join((name, *labels.values())).lower() or text in map(str.lower, labels)
