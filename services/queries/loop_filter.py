"""Tells which loops a listing wants, quickly enough to look at a whole fleet."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import merge
from itertools import groupby

from ...domain.loop import Loop
from ...events.loop import Handle
from ...events.queries import ListLoops
from ...events.selector import as_labels, matches, requirements
from ...projections.live.aggregates import Aggregates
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
        sifted = self._journal.replayed.sifted(after, shelves, max(texts, key=len), self._may_match)
        stopped = (aggregate.partition(".") for aggregate in self._journal.corrupt)
        corrupt = sorted(name for kind, _, name in stopped if kind == "loop" and name > after)
        return (name for name, _ in groupby(merge(sifted, corrupt)))

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        if (text := self._search) and not (
            text in name.lower() or text in labels or text in "\n".join(labels.values()).lower()
        ):
            return False
        is_selected = matches(labels, self._labels, self._selector)
        self.has_selected |= is_selected
        return is_selected

    def matches(self, handle: Handle) -> bool:
        query = self._query
        return (
            query.definition in (None, handle.definition.name)
            and query.mode in (None, handle.mode)
            and query.model in (None, handle.model_alias, handle.model and handle.model.name)
        )

    def _may_match(self, name: str, loop: Loop) -> bool:
        """Judges a loop without making its Handle, which takes ten times as long."""
        query, setting = self._query, loop.setting
        if not self.selects(name, loop.basis.labels):
            return False
        may_be_diverted = setting.fallbacks and self._journal.failovers.now.active
        return (
            query.definition in (None, loop.basis.definition.name)
            and query.mode in (None, setting.mode)
            and (query.status not in ("stopping", "stopped") or query.status == loop.status)
            and (
                query.model in (None, setting.model_alias, setting.model and setting.model.name)
                or bool(may_be_diverted)
            )
        )
