"""Gathers a loop's turns into runs, and the runs between two of its changes into stretches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from ..events.turn import TurnReport
from .history import Step


class Run(NamedTuple):
    turns: Sequence[TurnReport]  # oldest first. A fallback or a handover begins a new one.

    @property
    def last(self) -> TurnReport:
        return self.turns[-1]

    @property
    def began_at(self) -> datetime:
        return self.turns[0].started_at

    @property
    def seconds(self) -> float | None:
        ended_at = self.last.ended_at
        return max((ended_at - self.began_at).total_seconds(), 0) if ended_at else None


class Stretch(NamedTuple):
    """Runs in a row that ended on the same model, with no change of the loop between them."""

    runs: Sequence[Run]  # newest first

    @property
    def turns(self) -> list[TurnReport]:
        return [turn for run in self.runs for turn in run.turns]

    @property
    def mean_seconds(self) -> float | None:
        lengths = [run.seconds for run in self.runs if run.seconds is not None]
        return fmean(lengths) if lengths else None

    @property
    def mean_scores(self) -> dict[str, float]:
        values = defaultdict[str, list[float]](list)
        for run in self.runs:
            for name, value in run.last.scores.items():
                values[name].append(value)
        return {name: fmean(each) for name, each in values.items()}


def timeline(steps: Iterable[Step], turns: Iterable[TurnReport]) -> list[Step | Stretch]:
    """Returns a loop's changes and the stretches between them, newest first."""
    by_run = defaultdict[str, list[TurnReport]](list)
    for turn in sorted(turns, key=lambda turn: turn.started_at):
        if turn.outcome != "withdrawn":
            by_run[turn.run_id].append(turn)
    items: list[Step | Run] = [*steps, *map(Run, by_run.values())]
    found: list[Step | Stretch] = []
    for _, alike in groupby(sorted(items, key=_place, reverse=True), _likeness):
        group = [*alike]
        found += [it for it in group if isinstance(it, Step)]
        if runs := [it for it in group if isinstance(it, Run)]:
            found.append(Stretch(runs))
    return found


def _place(item: Step | Run) -> tuple[int, float]:
    """A run follows the version that it began on, whatever its machine's clock says."""
    if isinstance(item, Step):
        return item.record.version, 0
    return item.turns[0].version, item.began_at.timestamp()


def _likeness(item: Step | Run) -> object:
    if isinstance(item, Step):
        return None
    turn = item.last
    return turn.model, turn.diverted_by and turn.diverted_by.name, turn.outcome is None
