"""Words a loop's runs, one by one and in sum."""

from collections import Counter

from ..events.errors import counted
from ..projections.runs import Run, Stretch
from .layout import Cell, Columns, State, Table, table
from .turns import cost_of, outcome, scores_text
from .values import seconds


def summary(stretch: Stretch) -> tuple[Cell, str]:
    """Returns what ran and how it ended, and then its length, cost and scores."""
    turn = stretch.runs[0].last
    on = "with no request" if turn.no_request else f"on {turn.model or 'its harness'}"
    kind = turn.diverted_by and turn.diverted_by.kind
    why = {"override": ", by a failover", "spend_limit": ", by a spend limit"}.get(kind or "", "")
    endings = Counter(run.last.outcome or "open" for run in stretch.runs)
    unusual: list[Cell] = [
        [f" · {n:,}\N{NO-BREAK SPACE}", State(it)] for it, n in endings.items() if it != "done"
    ]
    several, mean = len(stretch.runs) > 1, stretch.mean_seconds
    length = None if mean is None else seconds(mean) + " on average" * several
    cost = cost_of(stretch.turns)
    figures = length, cost and cost + " in all" * several, scores_text(stretch.mean_scores)
    what = f"{counted(len(stretch.runs), 'run')} {on}{why}"
    return [what, *unusual], " · ".join(filter(None, figures))


def listing(stretch: Stretch) -> Table:
    return table(_COLUMNS, stretch.runs)


def _outcome(run: Run) -> Cell:
    """Says how a run ended, and how each turn did that gave way to another."""
    earlier: list[Cell] = [[", after ", outcome(turn)] for turn in run.turns[:-1]]
    return [outcome(run.last), *earlier]


_COLUMNS: Columns[Run] = {
    "Started": lambda run: run.began_at,
    "Outcome": _outcome,
    "Length": lambda run: None if run.seconds is None else seconds(run.seconds),
    "Cost": lambda run: cost_of(run.turns),
    "Scores": lambda run: scores_text(run.last.scores),
    "Turn": lambda run: run.last.turn,
}
