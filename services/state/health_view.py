"""A replica's view of each model's health. All replicas hear the same, and none stores it."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, cast

from msgspec.structs import replace

from ...domain.failover import Plan, Standing, evidence_text, plans
from ...domain.health import ModelHealth, Place, Seen, Sums
from ...domain.turn import Turn
from ...events.definition import DEFAULT_FAILOVER
from ...events.errors import ChangeError
from ...events.health import WINDOW, ModelReport
from ...events.model import Model
from ...events.override import FAILOVER, Evidence, OverrideSet
from ...events.replies import Finding
from ...events.turn import TurnEnded
from ..jetstream.clock import now
from .journal_view import JournalView
from .turns_view import TurnsView

_KEPT_FOR = 3600.0  # seconds after a model's last request
_MOST_MODELS = 10_000
_TURNS_LOOKED_AT = 2000


class Sighting(NamedTuple):
    definition: str
    model: Model
    alias: str | None
    seen: Seen


class HealthView:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self.models: dict[Place, ModelHealth] = {}
        self.troubled: set[Place] = set()  # with a fault in the window
        self.failing: tuple[Place, ...] = ()  # as of the last `review`
        self.news = asyncio.Event()  # of a fault
        self.journal = journal
        self.turns = turns
        self._ended: list[Turn] = []
        self._plans: dict[str, tuple[int, list[Plan]]] = {}  # by definition, with its revisions
        turns.on_end.append(self._on_end)

    def add(self, sighting: Sighting) -> None:
        definition, model, alias, seen = sighting
        place = definition, model.served_at
        if seen.at > now().timestamp() - WINDOW and (
            place in self.models or len(self.models) < _MOST_MODELS
        ):
            self.of(definition).health(model, alias).add(seen)
            if seen.kind:
                self.troubled.add(place)
                self.news.set()

    async def sighting(self, turn: Turn, at: float, **counts: object) -> Sighting | None:
        """Of requests that were made in this turn. A stale one counts for nothing."""
        state, name = turn.latest, turn.last.subject
        if state.stale or (loop := self.journal.sound_loop(name)) is None:
            return None
        if state.version > loop.latest.version:
            await self.journal.tail.caught_up()
        with suppress(ChangeError):
            handle = await self.journal.past.pinned_by(loop, state)
            if model := handle.model:
                client, revision = _client_of(turn), handle.definition
                seen = Seen(at, name, client, revision.revision)._replace(**counts)  # type: ignore[arg-type]
                return Sighting(revision.name, model, handle.model_alias, seen)
        return None

    async def take_in_ends(self) -> None:
        """A turn whose requests were not reported counts as one request."""
        ended, self._ended = self._ended, []
        for turn in ended:
            end = cast(TurnEnded, turn.latest)
            at, kind = min(end.ended_at, turn.last.time), end.failure and end.failure.kind
            if sighting := await self.sighting(turn, at.timestamp(), kind=kind):
                self.add(sighting)

    def review(self) -> None:
        moment = now().timestamp()
        self.troubled = {p for p in self.troubled if self.models[p].faults(moment - WINDOW)}
        places = self.troubled | {self.place_of(plan) for plan in self.active_plans()}
        self.failing = tuple(p for p in places if self.of(p[0]).is_failing(self.models[p].model))

    def forget(self) -> None:
        moment = now().timestamp()
        for place, health in [*self.models.items()]:
            health.forget(moment)
            if moment - health.last_seen_at > _KEPT_FOR and place not in self.failing:
                del self.models[place]
                self.troubled.discard(place)

    def of(self, definition: str) -> "DefinitionHealth":
        return DefinitionHealth(self, definition)

    def plans(self, definition: str) -> list[Plan]:
        revisions = self.journal.fleet.revisions(definition)
        if self._plans.get(definition, (0,))[0] != len(revisions):
            self._plans[definition] = len(revisions), plans(revisions)
        return self._plans[definition][1] if revisions else []

    def active_plans(self) -> Iterator[Plan]:
        for name, active in [*self.journal.fleet.overrides.items()]:
            if active.carried.is_automatic:
                yield from (
                    p for p in self.plans(active.terms.select.definition or "") if p.name == name
                )

    def place_of(self, plan: Plan) -> Place:
        self.of(plan.definition).health(plan.model, plan.alias)
        return plan.definition, plan.model.served_at

    def standing(self, plan: Plan) -> Standing | None:
        if (replayed := self.journal.replayed.get(f"override.{plan.name}")) is None:
            return None
        record = replayed.latest
        active, automatic = isinstance(record.data, OverrideSet), record.actor == FAILOVER
        return Standing(record.data, record.time.timestamp(), active, automatic)

    def reports(self) -> Iterator[ModelReport]:
        """The models of each definition's latest revision, and any other that has been in use."""
        fleet, known = self.journal.fleet, dict[Place, ModelHealth]()
        for name in fleet.definition_names():
            for alias, model in fleet.revisions(name)[-1].models.items():
                known.setdefault((name, model.served_at), ModelHealth(model, alias))
        for (name, _), health in sorted((known | self.models).items()):
            yield self.of(name).report(health)

    def totals(self) -> Iterator[tuple[ModelReport, Sums]]:
        for report in self.reports():
            health = self.models.get(
                (report.definition, (report.provider, report.name, report.base_url))
            )
            yield report, health.total if health else Sums()

    def findings(self) -> Iterator[Finding]:
        for place in self.failing:
            report = self.of(place[0]).report(self.models[place])
            if report.detail:
                check = f"model {report.alias or report.name[:64]} of {report.definition}"
                yield Finding(check, "warning", f"{report.state}: {report.detail}")

    def _on_end(self, turn: Turn) -> None:
        end = cast(TurnEnded, turn.latest)
        counts = not end.reported and (end.outcome == "done" or end.failure)
        if counts and (now() - turn.last.time).total_seconds() < WINDOW:
            self._ended.append(turn)
            if end.failure or len(self._ended) == 1:
                self.news.set()


@dataclass
class DefinitionHealth:
    """What the rules of failover may ask about one definition."""

    view: HealthView
    name: str

    def health(self, model: Model, alias: str | None = None) -> ModelHealth:
        if (health := self.view.models.get(place := (self.name, model.served_at))) is None:
            health = self.view.models[place] = ModelHealth(model, alias)
        health.alias = health.alias or alias
        return health

    def evidence(self, model: Model, since: float, after: int) -> Evidence | None:
        if (health := self.view.models.get((self.name, model.served_at))) is None:
            return None

        def has_turns_beside(client: str) -> bool:
            return self._any_on(model, (t for t in self._open_turns() if _client_of(t) != client))

        return health.evidence(now().timestamp(), since, after, has_turns_beside)

    def is_failing(self, model: Model) -> bool:
        return bool(self._override_of(model) or self._present_evidence(model))

    def is_moved(self, loop: str, override: str) -> bool:
        found = self.view.journal.sound_loop(loop)
        return found is not None and found.aggregate.setting.overridden.get("model") == override

    def has_turns_on(self, model: Model, loops: Iterable[str]) -> bool:
        likeliest = (turn for loop in loops for turn in self.view.turns.book.open(loop))
        return self._any_on(model, chain(likeliest, self._open_turns()))

    def report(self, health: ModelHealth) -> ModelReport:
        moment, model = now().timestamp(), health.model
        sums = health.sums(moment - WINDOW)
        report = ModelReport(
            definition=self.name,
            alias=health.alias,
            provider=model.provider,
            name=model.name,
            base_url=model.base_url,
            requests=sums.good + sums.failures.total(),
            failures=dict(sums.failures.most_common()),
            latency=sums.seconds / sums.timed if sums.timed else None,
            slowest=sums.slowest or None,
            silent=health.silent(moment),
        )
        if name := self._override_of(model):
            active = self.view.journal.fleet.overrides[name]
            held = active.terms.evidence is None or active.terms.evidence.step == "held"
            state = "held" if held else "coming back"
            return replace(report, state=state, override=name, detail=active.carried.reason)
        if evidence := self._present_evidence(model):
            detail = f"{evidence_text(evidence)}. Nothing was moved: {self._why_unmoved(model)}"
            return replace(report, state="failing", detail=detail)
        return report

    def _why_unmoved(self, model: Model) -> str:
        if not (own := self._plans_for(model)):
            return "it has no fallbacks, or failover.auto is off"
        if all(self.is_failing(other) for plan in own for other in plan.fallbacks.values()):
            return "every fallback is failing too"
        return "a person has taken its override over, or these loops' revisions have no fallbacks"

    def _plans_for(self, model: Model) -> list[Plan]:
        return [
            plan for plan in self.view.plans(self.name) if plan.model.served_at == model.served_at
        ]

    def _override_of(self, model: Model) -> str | None:
        overrides = self.view.journal.fleet.overrides
        active = (p.name for p in self._plans_for(model) if p.name in overrides)
        return next((name for name in active if overrides[name].carried.is_automatic), None)

    def _present_evidence(self, model: Model) -> Evidence | None:
        """Faults from before its override ended have been dealt with."""
        standings = filter(None, map(self.view.standing, self._plans_for(model)))
        revisions = self.view.journal.fleet.revisions(self.name)
        after = (revisions[-1].failover if revisions else DEFAULT_FAILOVER).after
        return self.evidence(model, max((s.at for s in standings), default=0), after)

    def _open_turns(self) -> Iterator[Turn]:
        """A few from each client, since there may be very many."""
        book = self.view.turns.book
        each = max(_TURNS_LOOKED_AT // (len(book.clients) or 1), 1)
        keys = (key for lease in book.leases() for key in islice(lease.open, each))
        return filter(None, (book.find(*key) for key in islice(keys, 2 * _TURNS_LOOKED_AT)))

    def _any_on(self, model: Model, turns: Iterable[Turn]) -> bool:
        journal = self.view.journal
        for turn in turns:
            loop = journal.sound_loop(turn.last.subject)
            if loop and loop.aggregate.basis.definition.name == self.name and not turn.latest.stale:
                record = journal.past.at_hand(loop, turn.latest.version)
                on = record and not turn.latest.fallback and record.data.model
                if on and on.served_at == model.served_at:
                    return True
        return False


def _client_of(turn: Turn) -> str:
    return f"{turn.first.actor}/{turn.latest.lease_id or ''}"
