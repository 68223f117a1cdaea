"""Adds up the turns and scores of one share of a canary, and those of the other loops."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TypeVar

from msgspec import msgpack

from ...domain.active_rollout import ActiveRollout
from ...domain.comparison import Group, compare, is_left_out, measures_of
from ...domain.guard import guard_of
from ...domain.intervals import Sample
from ...events.definition import BoundDefinition
from ...events.guard import FAILURES, SCORE, Comparison
from ...events.loop import Revision
from ...events.score import Scored
from ...events.turn import TurnEnded

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 100_000  # loops, and runs. What an older one added stays in the sums.
_MOST_SCORES = 32  # names, besides those that the guard watches

_Run = tuple[str, str]  # a loop, and the id of a turn
_Given = tuple[int, bool, float]  # a score's position, whether it is the canary's, and its value
_Sums = dict[str, tuple[int, float]]  # how many values of each measure a loop has, and their total
_Saved = tuple[
    list[tuple[set[int], int, int, dict[str, Sample]]],
    set[str],
    list[tuple[tuple[str, bool], _Sums]],
    list[tuple[_Run, dict[str, _Given]]],
    list[_Run],
]


class _Recent(OrderedDict[K, V]):
    """Keeps the entries that were set last, so that memory has a bound."""

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _REMEMBERED:
            self.popitem(last=False)


class Canary:
    """Takes records in any order, and a repeat changes nothing."""

    def __init__(self, rollout: ActiveRollout, revisions: Sequence[BoundDefinition]) -> None:
        self.rollout = rollout
        self.since = rollout.cause.time
        self._revisions = revisions
        self._guard = guard_of(revisions[rollout.revision - 1], rollout.share)
        self._groups = Group(), Group()  # the other loops, and the canary
        self._names: set[str] = set()  # of the scores that are compared
        self._loops = _Recent[tuple[str, bool], _Sums]()  # by loop and side
        self._scores = _Recent[_Run, dict[str, _Given]]()
        self._ended = _Recent[int, None]()  # hashes of turns
        self._left_out = _Recent[_Run, None]()

    @property
    def comparison(self) -> Comparison:
        rollout = self.rollout
        return compare(*self._groups, rollout.revision, rollout.share, self.since, self._guard)

    def add_turn(self, loop: str, turn: TurnEnded) -> None:
        if turn.definition is None or turn.started_at < self.since:
            return
        if turn.outcome not in ("done", "failed") or hash((loop, turn.turn)) in self._ended:
            return
        self._ended.put(hash((loop, turn.turn)), None)
        revision, is_new = turn.definition.revision, self._is_new(turn.definition)
        if revision > len(self._revisions):
            return  # a later revision is about to replace this canary
        other = self.rollout.share.base if is_new else self.rollout.revision
        (group := self._groups[is_new]).revisions.add(revision)
        if is_left_out(turn, self._revisions[revision - 1], self._revisions[other - 1]):
            group.left_out += 1
            self._leave_out_scores((loop, turn.run_id))
        else:
            measures = measures_of(turn)
            group.failures += int(measures[FAILURES])
            for name, value in measures.items():
                self._add(loop, is_new, name, value)

    def add_scores(self, loop: str, position: int, scored: Scored) -> None:
        run, is_new = (loop, scored.run), self._is_new(scored.definition)
        if scored.started_at < self.since or run in self._left_out:
            return
        given = self._scores.get(run, {})
        for short, value in scored.scores.items():
            before = given.get(name := SCORE + short)
            if self._is_compared(name) and not (before and before[0] > position):
                if before:
                    self._add(loop, before[1], name, before[2], -1)
                self._add(loop, is_new, name, value)
                given[name] = position, is_new, value
        self._scores.put(run, given)

    def save(self) -> bytes:
        """Leaves out `_ended`, which matters only while earlier turns are being read."""
        groups = [(it.revisions, it.failures, it.left_out, it.samples) for it in self._groups]
        recent = [*self._loops.items()], [*self._scores.items()], [*self._left_out]
        return msgpack.encode((groups, self._names, *recent))

    def load(self, saved: bytes) -> None:
        groups, self._names, loops, scores, left_out = msgpack.decode(saved, type=_Saved)
        for group, state in zip(self._groups, groups, strict=True):
            group.revisions, group.failures, group.left_out, samples = state
            group.samples.update(samples)
        self._loops.update(loops)
        self._scores.update(scores)
        self._left_out.update(dict.fromkeys(left_out))

    def _is_new(self, definition: Revision) -> bool:
        return definition.revision == self.rollout.revision

    def _is_compared(self, name: str) -> bool:
        if len(self._names) < _MOST_SCORES or (self._guard and name in self._guard.watch):
            self._names.add(name)
        return name in self._names

    def _leave_out_scores(self, run: _Run) -> None:
        self._left_out.put(run, None)
        for name, (_, is_new, value) in self._scores.pop(run, {}).items():
            self._add(run[0], is_new, name, value, -1)

    def _add(self, loop: str, is_new: bool, name: str, value: float, sign: int = 1) -> None:
        """Adds a value to its loop's mean. A `sign` of -1 takes it out again."""
        own, sample = self._loops.get((loop, is_new), {}), self._groups[is_new].samples[name]
        values, total = own.get(name, (0, 0.0))
        if values + sign >= 0:  # else the loop has been forgotten since
            own[name] = values + sign, total + sign * value
            sample.add_loop(values, total, -1)
            sample.add_loop(*own[name])
            self._loops.put((loop, is_new), own)
