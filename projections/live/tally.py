"""How many loops have each mark, and so how far each override and rollout has come."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import lru_cache
from heapq import nsmallest
from typing import Any

from msgspec.structs import asdict

from ...domain.fleet import Fleet
from ...domain.marks import Mark, Marks
from ...domain.sweep import rollout_name
from ...events.override import OverrideExpired, OverrideReport, OverrideSet
from ...events.record import Record
from ...events.rollout import RolloutReport, Share
from ...events.value import fields_of

_NONE: Marks = frozenset()
_NAMED = Mark.REFUSED, Mark.IN_TURN, Mark.LAPSED, Mark.PINNED
_PINNED_NAMED = 200
_REPORTED = Mark.MATCHED, Mark.APPLIED, Mark.ADOPTED, Mark.REFUSED, Mark.RESTING


@lru_cache(maxsize=4096)
def _shared(marks: Marks) -> Marks:
    """One object for equal marks, which saves hundreds of bytes a loop."""
    return marks


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, Mark]] = Counter()
        self.pinned_on_shelf = defaultdict[str, set[str]](set)  # by rollout. `put` never sees them.
        self._marks: dict[str, Marks] = {}  # by loop
        self._named: defaultdict[tuple[str, Mark], set[str]] = defaultdict(set)

    def put(self, loop: str, marks: Marks) -> None:
        before = self._marks.pop(loop, _NONE)
        for mark in before - marks:
            self.counts[mark] -= 1
            if mark[1] in _NAMED:
                self._named[mark].discard(loop)
        for mark in marks - before:
            self.counts[mark] += 1
            if mark[1] in _NAMED:
                self._named[mark].add(loop)
        if marks:
            self._marks[loop] = _shared(marks)

    def count(self, loops: Collection[str], marks: Marks, stands_for: int = 1) -> None:
        """Adds many loops at once, for a dry run. `put` and `marked_by` do not know them."""
        for mark in marks:
            self.counts[mark] += len(loops) * stands_for
            if mark[1] in _NAMED:
                self._named[mark].update(loops)

    def marked_by(self, names: Collection[str]) -> list[str]:
        """The loops that have any mark of these overrides and rollouts."""
        marks = {(name, mark) for name in names for mark in Mark if self.counts[name, mark]}
        return [loop for loop, its in self._marks.items() if marks & its] if marks else []

    def loops(self, name: str, mark: Mark) -> Collection[str]:
        """The loops with this mark. Only the marks in `_NAMED` keep their loops' names."""
        return self._named.get((name, mark), ())

    def report(
        self, record: Record[Any], complete: bool = True, awaited: int = 0
    ) -> OverrideReport:
        name, terms = record.subject, record.data
        count = {mark: self.counts[name, mark] for mark in Mark}
        moving = count[Mark.MOVING] or not complete
        if isinstance(terms, OverrideSet):
            status = "applying" if moving else "active"
            counts = {mark.name.lower(): count[mark] for mark in _REPORTED}
            if awaited:
                counts["adopted"] = 0
        else:
            ended = "expired" if isinstance(terms, OverrideExpired) else "reverted"
            status, counts = "reverting" if moving else ended, {"applied": count[Mark.CARRIED]}
        fields: dict[str, Any] = asdict(terms) | counts | {"status": status}
        return OverrideReport(
            **fields,
            name=name,
            version=record.version,
            updated_at=record.time,
            updated_by=record.actor,
            reason=record.reason,
            in_turn=count[Mark.IN_TURN],
            lapsed=count[Mark.LAPSED],
            awaited=awaited,
        )

    def rollout_report(
        self, fleet: Fleet, definition: str, moving: set[str] | None
    ) -> RolloutReport | None:
        if (rollout := fleet.rollout(definition)) is None:
            return None
        name, cause = rollout_name(definition), rollout.cause
        pinned = *self.loops(name, Mark.PINNED), *self.pinned_on_shelf[name]
        return RolloutReport(
            **fields_of(rollout.share, Share),
            revision=rollout.revision,
            evidence=getattr(cause.data, "evidence", None),
            began_at=rollout.began_at,
            updated_at=cause.time,
            updated_by=cause.actor,
            reason=cause.reason,
            canary=rollout.share.is_partial,
            moving=moving is None or name in moving or self.counts[name, Mark.MOVING] > 0,
            matched=self.counts[name, Mark.MATCHED],
            moved=self.counts[name, Mark.APPLIED],
            refused=self.counts[name, Mark.REFUSED],
            resting=self.counts[name, Mark.RESTING],
            taken_back=rollout.taken_back,
            pinned=self.counts[name, Mark.PINNED],
            pinned_loops=tuple(nsmallest(_PINNED_NAMED, pinned)),
        )
