"""Turns the records of both streams into rows for the ledger, which joins them to each other."""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..domain.spend import newer, plus, totals_of
from ..events.lease import LeaseSpent
from ..events.loop import Basis, Selection
from ..events.record import Record
from ..events.score import Scored
from ..events.spend import Spend
from ..events.turn import TurnEnded, TurnRenewed, TurnState

# `pin` stands for a loop at a version. Where `as_pinned`, a turn ran on that version's model.
_TURN = "turn BIGINT, time DOUBLE, loop TEXT, pin BIGINT, as_pinned BOOL, model TEXT, alias TEXT"
TABLES = {
    # `basis` is the position of a record that gave a loop, its `owner`, these labels.
    "bases": "basis BIGINT, owner TEXT, definition TEXT, revision BIGINT, labels MAP(TEXT,TEXT)",
    # `line` and `cause` are the position and the type of the record that caused it, or its own.
    "records": "position BIGINT, time DOUBLE, name TEXT, type TEXT, actor TEXT, line BIGINT, "
    "cause TEXT, pin BIGINT, model TEXT, alias TEXT",
    # `began` is the position of a turn's first record. Listings page by it, since it never changes.
    "starts": f"position BIGINT, began BIGINT, {_TURN}",
    "ends": f"position BIGINT, began BIGINT, {_TURN}, outcome TEXT, seconds DOUBLE, "
    "turn_cost DOUBLE",
    # A row for each increase of a turn's running total, at the time of its request.
    "spend": f"position BIGINT, {_TURN}, requests DOUBLE, input DOUBLE, cached DOUBLE, "
    "output DOUBLE, cost DOUBLE, is_estimated BOOL, is_unpriced BOOL",
    # `run` is the key of a run's first turn, and `later_turns` has the ends of its others.
    "scores": "position BIGINT, run BIGINT, name TEXT, value DOUBLE",
    "later_turns": "began BIGINT, run BIGINT, turn BIGINT",
}
_REPEATS_WITHIN = 50_000  # ends, among which one may have been stored twice

Rows = dict[str, list[tuple[Any, ...]]]  # by table


@dataclass(slots=True)
class _Unended:
    began: int
    of: tuple[Any, ...] = ()  # the columns from `loop` to `alias`
    spent: Spend | None = None


class LedgerRows:
    def __init__(self) -> None:
        self._rows: Rows = defaultdict(list)
        self._starts: dict[int, tuple[Any, ...]] = {}  # a turn that ends before `take` needs none
        self._causes: dict[tuple[str, str | None], tuple[int, str]] = {}  # by command hash
        self._unended: dict[int, _Unended] = {}
        self._ended: OrderedDict[int, None] = OrderedDict()

    def take(self) -> Rows:
        """The rows since the last call."""
        rows = self._rows | {"starts": [*self._starts.values()]}
        self._rows, self._starts = defaultdict(list), {}
        return rows

    def add_change(self, position: int, record: Record[Any]) -> None:
        name, event, type = record.subject, record.data, f"{record.kind}.{record.action}"
        command = record.commandhash  # which two overrides can share, so their names count too
        setting: tuple[Any, ...] = None, None, None
        if record.kind != "loop":
            self._causes[command, None] = self._causes[command, name] = position, type
        elif isinstance(event, Selection):
            setting = hash((name, record.version)), _name_of(event), event.model_alias
        if isinstance(event, Basis):
            basis = position, name, event.definition.name, event.definition.revision, event.labels
            self._rows["bases"].append(basis)
        cause = self._causes.get((command, _cause_named_by(event)), (position, type))
        said = position, record.time.timestamp(), name, type, record.actor
        self._rows["records"].append((*said, *cause, *setting))

    def add_turn(self, position: int, loop: str, turn: object, fallback: str | None = None) -> None:
        """Takes any event of the turns stream. `fallback` is the model of a turn's own fallback."""
        if not isinstance(turn, TurnState):
            if isinstance(turn, Scored):
                run = hash((loop, turn.run))
                self._rows["scores"] += [(position, run, *it) for it in turn.scores.items()]
            for each in turn.turns if isinstance(turn, LeaseSpent) else ():
                self._add_spend(position, hash((each.loop, each.turn)), each.spend)
            return
        key = hash((loop, turn.turn))
        # With no lease it was withdrawn before it began.
        if not turn.lease or key in self._ended or (type(turn) is TurnRenewed and not turn.spent):
            return
        if (known := self._unended.get(key)) is None:
            known = self._unended[key] = _Unended(position)
        known.of = loop, hash((loop, turn.version or 1)), *_ran_on(turn, fallback)
        row = position, known.began, key, turn.started_at.timestamp(), *known.of
        if not isinstance(turn, TurnEnded):
            self._starts[key] = row
            return
        self._add_spend(position, key, totals_of(turn))
        del self._unended[key]
        self._starts.pop(key, None)
        self._ended[key] = None
        if len(self._ended) > _REPEATS_WITHIN:
            self._ended.popitem(last=False)
        seconds = (turn.ended_at - turn.started_at).total_seconds()
        self._rows["ends"].append((*row, turn.outcome, max(seconds, 0), turn.cost))
        if turn.continues and turn.outcome != "withdrawn":
            self._rows["later_turns"].append((known.began, hash((loop, turn.run_id)), key))

    def _add_spend(self, position: int, key: int, totals: Sequence[Spend]) -> None:
        if turn := self._unended.get(key):
            for total in newer(turn.spent, totals):
                more, turn.spent = plus(turn.spent, total, -1), total
                tokens = more.input_tokens, more.cached_input_tokens, more.output_tokens
                used = more.requests, *tokens, more.cost, more.estimated > 0, more.unpriced > 0
                self._rows["spend"].append((position, key, more.at.timestamp(), *turn.of, *used))


def _ran_on(turn: TurnState, fallback: str | None) -> tuple[bool, str | None, str | None]:
    if isinstance(turn, TurnEnded) and turn.no_request:
        return False, None, None
    if turn.setting:
        return False, _name_of(turn.setting), turn.setting.model_alias
    return not turn.fallback, fallback, turn.fallback


def _name_of(setting: Selection) -> str | None:
    return setting.model.name if setting.model else None


def _cause_named_by(event: object) -> str | None:
    return event.definition.name if isinstance(event, Basis) else getattr(event, "override", None)
