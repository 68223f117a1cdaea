"""Answers the questions about the whole fleet, from the ledger."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict, replace

from ...domain.failover_plans import plans
from ...domain.known_names import unknown
from ...events import queries, replies
from ...events.errors import ChangeError
from ...events.questions import FleetTurn, UsageRow
from ...events.record import decode_record, types_named
from ...events.selector import requirements
from ...events.value import EMPTY
from ...projections.live.turn_book import fold_turn
from ..state.ledger import Ledger
from ..state.paging import fitting
from ..state.ticks import a_few_at_a_time
from ..state.view_reader import ViewReader
from .log_lines import log_line
from .unknown_filters import require_known_model, warnings_of

_MOST_READ, _MOST_ROWS = 500, 3000
_GROUPS = {
    "model": "model",
    "definition": "definition",
    "revision": "definition || '@' || revision",
    "team": "team",
    "loop": "loop",
    "day": "floor(time / 86400) * 86400",
    "hour": "floor(time / 3600) * 3600",
    "minute": "floor(time / 60) * 60",
}
_TIMES = {"day": "%Y-%m-%d", "hour": "%Y-%m-%dT%H:00Z", "minute": "%Y-%m-%dT%H:%MZ"}
_OF_DEFINITIONS = "basis IN (SELECT basis FROM bases WHERE list_contains({}::TEXT[], definition))"
_AGGREGATE = "split_part(type, '.', 1) || '.' || name"
_MOST_SCORES = 100  # names in a row
# Each run's latest score of each name, beside the end of the run's last turn.
_SCORED = """
    SELECT ends.*, name, value
    FROM (SELECT run, name, arg_max(value, position) AS value FROM scores GROUP BY ALL)
    LEFT JOIN (SELECT run, arg_max(turn, began) AS last FROM later_turns GROUP BY run) USING (run)
    JOIN ends ON turn = coalesce(last, run) AND outcome != 'withdrawn'"""


class _Where:
    """Conditions in SQL. Whatever a user gave is a parameter."""

    def __init__(self, question: queries.Question, bases: Sequence[str] = ("basis",)) -> None:
        """The selector must match the labels of one of the columns `bases`."""
        self.parameters: list[object] = []
        self._conditions = ["true"]
        self.add("time >= {}", question.since and question.since.timestamp())
        self.add("time <= {}", question.until and question.until.timestamp())
        if question.selector is not None:
            met = []
            for key, values, negated in requirements(question.selector):
                label = f"labels[{self.given(key)}]"
                has = f"{label} IS NOT NULL"
                if values is not None:
                    has = f"list_contains({self.given(values)}, {label})"
                met.append(f"coalesce({has}, false) != {negated}")
            selected = f"(SELECT basis FROM bases WHERE {' AND '.join(met)})"
            self._conditions.append(f"({' OR '.join(f'{b} IN {selected}' for b in bases)})")

    def __str__(self) -> str:
        return " AND ".join(self._conditions)

    def given(self, value: object) -> str:
        self.parameters.append([*value] if isinstance(value, tuple) else value)
        return f"${len(self.parameters)}"

    def add(self, condition: str, value: object) -> None:
        if value is not None and value != ():
            self._conditions.append(f"({condition.replace('{}', self.given(value))})")


@dataclass
class Questions(ViewReader):
    """Each is called once the journal's view has caught up."""

    ledger: Ledger

    async def log(self, _: str, query: queries.GetLog) -> replies.LogPage:
        await self.ledger.caught_up(with_turns=False)
        where, limit = _Where(query, ("basis", "old_basis")), min(query.limit, _MOST_READ)
        where.add("list_contains({}, actor)", query.by)
        where.add("list_contains({}, type) OR list_contains({}, cause)", types_named(query.types))
        where.add("type != {}", None if query.types or query.by else "identity.set")  # sign-ons
        where.add("line < {}", query.after)
        if (owned := self._owned(query)) is not None:
            theirs = (
                f"{_AGGREGATE} IN (SELECT unnest({where.given(self._aggregates(owned))}::TEXT[]))"
            )
            where.add(f"{_OF_DEFINITIONS} OR {theirs}", owned)
        found = await self.ledger.rows(
            f"""WITH swept AS (
                SELECT line, count(DISTINCT name) AS loops FROM records
                WHERE {where} AND line != position GROUP BY line
            ), own AS (
                SELECT line FROM records WHERE {where} AND line = position
                ORDER BY line DESC LIMIT {limit + 1}
            )
            SELECT line, coalesce(loops, 0) FROM own FULL JOIN swept USING (line)
            ORDER BY line DESC LIMIT {limit + 1}""",
            where.parameters,
        )
        lines = await a_few_at_a_time(found[:limit], lambda row: log_line(self.journal, *row))
        page, cut = fitting(lines, limit)
        more = cut or len(found) > limit
        return replies.LogPage(
            lines=page,
            next=page[-1].position if more else None,
            warnings=await warnings_of(self.ledger, query),
        )

    async def fleet_turns(self, _: str, query: queries.ListFleetTurns) -> replies.FleetTurnsPage:
        await self.ledger.caught_up()
        where, limit = _Where(query), min(query.limit, _MOST_READ)
        where.add("position >= {}", self.turns.first_position)
        where.add("began < {}", query.after)
        where.add("loop = {}", query.loop)
        where.add(_OF_DEFINITIONS, self._owned(query))
        where.add("{} IN (model, alias)", query.model)
        parts = []
        if query.outcome not in ("open", "abandoned"):
            outcome = f" AND outcome = {where.given(query.outcome)}" if query.outcome else ""
            parts.append(f"SELECT began, position FROM ends WHERE {where}{outcome}")
        if query.outcome in (None, "open", "abandoned"):
            parts.append(
                "SELECT min(began), max(position) FROM starts ANTI JOIN ends USING (turn) "
                f"WHERE {where} GROUP BY turn"
            )
        sql = f"{' UNION ALL '.join(parts)} ORDER BY 1 DESC LIMIT {limit + 1}"
        found = await self.ledger.rows(sql, where.parameters)
        if query.loop and not found and f"loop.{query.loop}" not in self.journal.corrupt:
            self.journal.loop(query.loop)
        if query.model and not found:
            await require_known_model(self.ledger, self.journal.fleet, query.model)
        turns = await a_few_at_a_time([position for _, position in found[:limit]], self._turn)
        wanted = [turn for turn in turns if query.outcome in (None, turn.outcome or "open")]
        page, cut = fitting(await self._with_scores(wanted), limit)
        covered = turns.index(wanted[len(page) - 1]) + 1 if cut else limit
        last = found[covered - 1][0] if len(found) > covered else None
        return replies.FleetTurnsPage(
            turns=page, next=last, warnings=await warnings_of(self.ledger, query)
        )

    async def usage(self, _: str, query: queries.GetUsage) -> replies.UsagePage:
        await self.ledger.caught_up()
        where, limit, by = _Where(query), min(query.limit, _MOST_ROWS), [*dict.fromkeys(query.by)]
        where.add("position >= {}", self.turns.first_position)
        where.add("definition = {}", query.definition)
        where.add(_OF_DEFINITIONS, self._owned(query))
        fleet, page_of = self.journal.fleet, f"LIMIT {limit + 1} OFFSET {query.after or 0}"
        owners = {it: fleet.teams.owner(it) for it in fleet.definition_names() if "team" in by}
        sql = _usage_sql(by, where, owners, page_of, query.dearest_first)
        found = await self.ledger.rows(sql, where.parameters)
        if query.definition and not found:
            self.journal.fleet.definition(query.definition)
        page, more = fitting((_usage_row(by, row) for row in found), limit)
        return replies.UsagePage(
            rows=page,
            next=(query.after or 0) + len(page) if more else None,
            warnings=await warnings_of(self.ledger, query),
        )

    def _owned(self, query: queries.Question) -> list[str] | None:
        if query.team is None:
            return None
        if why := unknown("team", query.team, self.journal.fleet.teams.by_name):
            raise ChangeError("unknown_team", why, field="team")
        return [*self.journal.fleet.owned_by(query.team)]

    def _aggregates(self, definitions: Sequence[str]) -> list[str]:
        """The definitions, their rollouts and their failovers."""
        revisions = map(self.journal.fleet.revisions, definitions)
        own = [f"{kind}.{name}" for name in definitions for kind in ("definition", "rollout")]
        return own + [f"override.{plan.name}" for each in revisions for plan in plans(each)]

    async def _with_scores(self, turns: Sequence[FleetTurn]) -> list[FleetTurn]:
        runs = [hash((turn.loop, turn.run_id)) for turn in turns]  # as the ledger has them
        scores = defaultdict[int, dict[str, float]](dict)
        for run, name, value in await self.ledger.rows(
            "SELECT run, name, value FROM scores WHERE run IN (SELECT unnest($1::BIGINT[])) "
            "ORDER BY position",
            [runs],
        ):
            scores[run][name] = value
        return [replace(turn, scores=scores[run]) for turn, run in zip(turns, runs, strict=True)]

    async def _turn(self, position: int) -> FleetTurn:
        record, book = decode_record((await self.turns.records.get(position)).data), self.turns.book
        turn = fold_turn(None, position, record)
        if not turn.ended:
            key = record.subject, record.data.turn
            # It may have ended since the ledger was read.
            now = await self.turns.find(*key) if book.index.has_ended(*key) else book.find(*key)
            turn = now or turn.abandoned()
        fields = asdict(turn.report(book.expiry(turn)))
        labels: Mapping[str, str] = EMPTY
        loop = self.journal.replayed.get(f"loop.{record.subject}")
        if loop and turn.latest.version <= loop.latest.version:
            pinned = await self.journal.past.pinned_by(loop, turn.latest)
            labels = pinned.labels
            if not fields.get("no_request"):
                fields["model"] = pinned.model and pinned.model.name
        return FleetTurn(**fields, loop=record.subject, labels=labels)


def _usage_sql(
    by: Sequence[str], where: _Where, owners: Mapping[str, str | None], page: str, dearest: bool
) -> str:
    """Turns come from `ends`, and tokens and cost from `spend`, since their times differ."""
    labels = "".join(
        f", labels[{where.given(g[6:])}] AS label{n}" for n, g in enumerate(by) if g not in _GROUPS
    )
    if "team" in by:
        teams, owned = where.given([*owners.values()]), where.given([*owners])
        labels += f", ({teams}::TEXT[])[list_position({owned}::TEXT[], definition)] AS team"
    groups = "".join(f"{_GROUPS.get(g, f'label{n}')} AS group{n}, " for n, g in enumerate(by))
    names = ", ".join(f"group{n}" for n in range(len(by)))
    chosen = f"LEFT JOIN labelled USING (basis) WHERE {where}"
    ends = f"ends {chosen} AND outcome != 'withdrawn'"
    on_page, order = "", f"{'round(coalesce(fsum(cost), 0), 9) DESC, ' * dearest}{names}"
    # There may be a million loops or labels, so only the groups of the page are summed.
    if any(group == "loop" or group not in _GROUPS for group in by):
        spent = f"SELECT {groups} cost FROM spend {chosen}"
        both = f"{spent} UNION ALL SELECT {groups} 0 FROM {ends}"
        listed = f"SELECT {names} FROM ({both}) GROUP BY {names}"
        same = " AND ".join(f"parts.{n} IS NOT DISTINCT FROM page.{n}" for n in names.split(", "))
        on_page, page = f"SEMI JOIN ({listed} ORDER BY {order} {page}) AS page ON {same}", ""
    # The last part counts a turn once in each group, ten times faster than DISTINCT would.
    return f"""WITH labelled AS (SELECT basis, definition, revision {labels} FROM bases)
        SELECT {names and f"{names},"} count(outcome), count(*) FILTER (outcome = 'failed'),
            avg(seconds), quantile_cont(seconds, [0.5, 0.95, 0.99]), favg(turn_cost),
            sum(requests), sum(input), sum(cached), sum(output), fsum(cost),
            count(*) FILTER (estimated), count(*) FILTER (unpriced),
            list((name, mean)) FILTER (name IS NOT NULL)
        FROM (
            SELECT {groups} outcome, seconds, turn_cost FROM {ends}
            UNION ALL BY NAME
            SELECT {groups} name, favg(value) AS mean FROM ({_SCORED}) {chosen} GROUP BY ALL
            UNION ALL BY NAME
            SELECT {groups} requests, input, cached, output, cost FROM spend {chosen}
            UNION ALL BY NAME
            SELECT {groups} bool_or(is_estimated) AS estimated, bool_or(is_unpriced) AS unpriced
            FROM spend {chosen} AND (is_estimated OR is_unpriced) GROUP BY turn, {names}
        ) AS parts {on_page}
        {f"GROUP BY {names} ORDER BY {order}" if by else "HAVING count(*) > 0"} {page}"""


def _usage_row(by: Sequence[str], row: Sequence[Any]) -> UsageRow:
    turns, failures, seconds, percentiles, cost_per_turn, *rest = row[len(by) :]
    *used, estimated, unpriced, scores = rest
    requests, input, cached, output, cost = (total or 0.0 for total in used)
    p50, p95, p99 = percentiles or (None, None, None)
    return UsageRow(
        group={
            group: datetime.fromtimestamp(value, UTC).strftime(_TIMES[group])
            if group in _TIMES
            else value
            for group, value in zip(by, row, strict=False)
        },
        turns=turns,
        failures=failures,
        seconds=seconds or 0.0,
        input_tokens=round(input),
        cached_input_tokens=round(cached),
        output_tokens=round(output),
        cost=cost if cost or not unpriced else None,
        unpriced=unpriced,
        estimated=estimated,
        requests=round(requests),
        cost_per_turn=cost_per_turn,
        p50_seconds=p50,
        p95_seconds=p95,
        p99_seconds=p99,
        scores=dict(sorted(scores or ())[:_MOST_SCORES]),
    )
