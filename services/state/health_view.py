"""Each model's health. All replicas get the same reports, and none stores them."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import inf
from time import monotonic
from typing import NamedTuple, cast

from ...domain.failover import Standing, wait_limits
from ...domain.failover_plans import Plan, plans
from ...domain.health import ModelHealth, Seen
from ...domain.reports import of_turn_end, seen_in
from ...domain.turn import Turn
from ...events.definition import DEFAULT_FAILOVER
from ...events.errors import ChangeError
from ...events.health import WINDOW, Place, Requests, WaitLimit
from ...events.model import Model
from ...events.override import OverrideSet, Terms
from ...events.turn import TurnEnded
from ..jetstream.clock import now
from .journal_view import JournalView
from .ticks import yielding
from .turns_view import TurnsView

_KEPT_FOR = 3600.0  # seconds after a model's last request
_MOST_MODELS = 10_000
_TURNS_LOOKED_AT = 2000
_HOSTS_KEPT_FOR = 1.0  # seconds


class ModelRequests(NamedTuple):
    """Reported requests, as one replica publishes them to all."""

    definition: str
    model: Model
    alias: str | None
    seen: Seen


class HealthView:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self.models: dict[Place, ModelHealth] = {}
        self.failing: tuple[Place, ...] = ()  # or under a failover, as of the last `review`
        self.wait_limits: tuple[WaitLimit, ...] = ()  # for the failing models
        self.news = asyncio.Event()  # set when there is something to review
        self.on_requests: list[Callable[[ModelRequests], None]] = []
        self.journal = journal
        self.turns = turns
        self._troubled: set[Place] = set()
        self._ended: list[Turn] = []
        self._plans: dict[str, tuple[int, list[Plan]]] = {}  # by definition, with its revisions
        turns.on_end = self._on_end

    def add(self, requests: ModelRequests) -> None:
        definition, model, alias, seen = requests
        place = definition, model.served_at
        for listener in self.on_requests:
            listener(requests)
        if seen.at > now().timestamp() - WINDOW and (
            place in self.models or len(self.models) < _MOST_MODELS
        ):
            self.of(definition).health(model, alias).add(seen)
            if seen.kind or seen.waiting:
                self._troubled.add(place)
                if place not in self.failing:  # else it is reviewed several times a second anyway
                    self.news.set()

    async def placed(self, turn: Turn, requests: Requests, told_at: float) -> ModelRequests | None:
        """Finds the model that a turn's requests went to. None for a stale turn."""
        state = turn.latest
        if state.stale or (loop := self.journal.sound_loop(turn.last.subject)) is None:
            return None
        if state.version > loop.latest.version:
            await self.journal.tail.caught_up()
        with suppress(ChangeError):
            handle = await self.journal.past.pinned_by(loop, state)
            name, revision = handle.definition.name, handle.definition.revision
            slow = self.journal.fleet.definition(name, revision)[1].failover.slow
            if handle.model:
                seen = seen_in(turn, handle, requests, told_at, slow)
                return ModelRequests(name, handle.model, handle.model_alias, seen)
        return None

    async def take_in_ends(self) -> None:
        ended, self._ended = self._ended, []
        async for turn in yielding(ended):
            told_at = min(cast(TurnEnded, turn.latest).ended_at, turn.last.time).timestamp()
            if (as_one := of_turn_end(turn)) and (it := await self.placed(turn, as_one, told_at)):
                self.add(it)

    def review(self) -> None:
        moment, failovers = now().timestamp(), self._failovers()
        for place in self._troubled:
            revisions = self.journal.fleet.revisions(place[0])
            settings = revisions[-1].failover if revisions else DEFAULT_FAILOVER
            self.models[place].judge(moment, settings.after)
        self._troubled = {p for p in self._troubled if self.models[p].is_in_trouble(moment)}
        self.failing = tuple({p for p in self._troubled if self.models[p].failing} | {*failovers})
        self.wait_limits = tuple(
            WaitLimit(place, kind, seconds)
            for place in self.failing
            for kind, seconds in wait_limits(
                self.models[place], failovers.get(place), moment
            ).items()
        )

    def forget(self) -> None:
        moment, failovers = now().timestamp(), self._failovers()
        for place, health in [*self.models.items()]:
            health.forget(moment)
            if moment - health.last_seen_at > _KEPT_FOR and place not in failovers:
                del self.models[place]
                self._troubled.discard(place)

    def of(self, definition: str) -> "DefinitionHealth":
        return DefinitionHealth(self, definition)

    def plans(self, definition: str) -> list[Plan]:
        """Cached, or each review would take longer with every revision ever made."""
        revisions = self.journal.fleet.revisions(definition)
        if self._plans.get(definition, (0,))[0] != len(revisions):
            self._plans[definition] = len(revisions), plans(revisions)
        return self._plans[definition][1] if revisions else []

    def plans_for(self, place: Place) -> list[Plan]:
        definition, served_at = place
        return [plan for plan in self.plans(definition) if plan.model.served_at == served_at]

    def standing(self, plan: Plan) -> Standing | None:
        if (replayed := self.journal.replayed.get(f"override.{plan.name}")) is None:
            return None
        record = replayed.latest
        return Standing(record.data, record.time.timestamp(), isinstance(record.data, OverrideSet))

    def active_terms(self, plan: Plan) -> Terms | None:
        """The terms of the plan's failover, while it is in force."""
        active = self.journal.fleet.overrides.get(plan.name)
        return active.terms if active and active.terms.evidence else None

    def _failovers(self) -> dict[Place, Terms]:
        found = {}
        for active in self.journal.fleet.overrides.values():
            for plan in self.plans(active.terms.select.definition or ""):
                if terms := self.active_terms(plan):
                    self.of(plan.definition).health(plan.model, plan.alias)
                    found[plan.definition, plan.model.served_at] = terms
        return found

    def _on_end(self, turn: Turn) -> None:
        if (as_one := of_turn_end(turn)) and (now() - turn.last.time).total_seconds() < WINDOW:
            self._ended.append(turn)
            if as_one.failure or len(self._ended) == 1:
                self.news.set()


@dataclass
class DefinitionHealth:
    """What the rules of failover may ask about one definition."""

    view: HealthView
    name: str
    _hosts: dict[Model, tuple[float, set[str]]] = field(default_factory=dict)

    def health(self, model: Model, alias: str | None = None) -> ModelHealth:
        if (health := self.view.models.get(place := (self.name, model.served_at))) is None:
            health = ModelHealth(model, alias, partial(self._hosts_with_turns_on, model))
            self.view.models[place] = health
        health.alias = health.alias or alias
        return health

    def is_failing(self, model: Model) -> bool:
        own_plans = self.view.plans_for((self.name, model.served_at))
        return bool(self.health(model).failing or any(map(self.view.active_terms, own_plans)))

    def has_turns_on(self, model: Model, loops: Iterable[str]) -> bool:
        book = self.view.turns.book
        return any(self._runs_on(model, turn) for loop in loops for turn in book.open(loop))

    def _hosts_with_turns_on(self, model: Model) -> set[str]:
        """A model that is failing already is reviewed often, so its answer is kept for a while."""
        at, hosts = self._hosts.get(model, (-inf, set[str]()))
        if not self.health(model).failing or monotonic() - at > _HOSTS_KEPT_FOR:
            hosts = {turn.host for turn in self._some_open_turns() if self._runs_on(model, turn)}
            self._hosts[model] = monotonic(), hosts
        return hosts

    def _some_open_turns(self) -> Iterator[Turn]:
        """A sample of each client's open turns, since there may be very many."""
        book = self.view.turns.book
        each = max(_TURNS_LOOKED_AT // (len(book.clients) or 1), 1)
        keys = (key for lease in book.leases() for key in islice(lease.open, each))
        return filter(None, (book.find(*key) for key in islice(keys, 2 * _TURNS_LOOKED_AT)))

    def _runs_on(self, model: Model, turn: Turn) -> bool:
        journal, state = self.view.journal, turn.latest
        loop = journal.sound_loop(turn.last.subject)
        if not loop or loop.aggregate.basis.definition.name != self.name:
            return False
        pinned = journal.past.at_hand(loop, state.version)
        if pinned is None or state.stale or state.chose_model:
            return False
        on = pinned.record.data.model
        if by := state.diverted_by:
            on = loop.aggregate.menu(journal.fleet).models.get(by.model)
        return bool(on and on.served_at == model.served_at)
