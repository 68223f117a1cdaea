"""Scores: named numbers that anyone may give a run, at any time after it began."""

import re
from collections.abc import Iterable, Mapping

from . import limits
from .errors import ChangeError, quoted
from .loop import Revision
from .value import Instant, Value

SCORE_NAME = re.compile(r"[\w.-]{1,64}")
_LARGEST = 1e15  # so that sums of squares stay finite


class Scored(Value, frozen=True, kw_only=True):
    """Scores for a run. Each replaces any that the run had by the same name."""

    turn: str  # the one that the command named
    run: str  # the id of the run's first turn
    definition: Revision  # that the turn ran on
    started_at: Instant  # of the turn
    scores: Mapping[str, float]


def check_scores(scores: Mapping[str, float]) -> None:
    limits.check_size("scores", len(scores), limits.BATCH, "entries")
    if not scores:
        raise ChangeError("bad_request", "give at least one score", field="scores")
    for name, value in scores.items():
        if not (isinstance(name, str) and SCORE_NAME.fullmatch(name)):
            rule = "use 1 to 64 letters, digits, _ - and ."
            message = f"{quoted(str(name))} is no valid name for a score: {rule}"
            raise ChangeError("bad_request", message, field="scores")
        if not (isinstance(value, int | float) and abs(value) <= _LARGEST):
            message = f"the score {name} must be a number, from -{_LARGEST:g} to {_LARGEST:g}"
            raise ChangeError("bad_request", message, field="scores")


def latest_scores(given: Iterable[Scored]) -> Mapping[str, float]:
    """A run's scores, from its records in order."""
    return {name: value for scored in given for name, value in scored.scores.items()}
