"""A fleet in simulated time, steered by the real rules of the service and of its clients."""

import heapq
import random
from collections import defaultdict
from functools import cache
from itertools import count
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from loopsteer.domain import bind
from loopsteer.domain.blame import Source
from loopsteer.domain.choices import Choices
from loopsteer.domain.diversion import diverted, is_handed_over
from loopsteer.domain.failover import Standing, begin_trial, decide, wait_limits
from loopsteer.domain.failover_plans import plans
from loopsteer.domain.health import ModelHealth, Seen
from loopsteer.domain.offline import offline_handle
from loopsteer.domain.pace import SHORTEST_HANG, Wait
from loopsteer.domain.retries import Try, next_try
from loopsteer.domain.watchdog import Sent, Watchdog
from loopsteer.events.diversion import ActiveFailover, Diversion, Failovers
from loopsteer.events.health import WaitKind, WaitLimit
from loopsteer.events.loop import Revision
from loopsteer.events.turn import Failure
from loopsteer.events.value import now
from tests.harness.samples import WITH_FALLBACKS

REVISION, KIND = Revision(name="assistant", revision=1), WaitKind(False, "", False)
HANGS = inf


class Run(NamedTuple):
    began: float
    ended: float
    host: str
    served_by: str | None  # None if it failed


def answers(alias, loop, host):
    """A provider gives the seconds that its answer takes, or the kind of its failure."""
    return 0.5


@cache
def _handle(chain):
    definition = bind(replace(WITH_FALLBACKS, fallbacks={"balanced": chain}, start_offline=True))
    return offline_handle("l", REVISION, definition, "work", now())


class Fleet:
    """Each agent makes runs of one request, with a pause between them."""

    def __init__(
        self, seed=0, agents=12, hosts=4, pause=2, one_turn=False, chain=("backup", "fast"), **terms
    ):
        definition = replace(WITH_FALLBACKS, fallbacks={"balanced": chain})
        [plan] = plans([bind(definition)])
        self.plan = plan._replace(settings=replace(plan.settings, **terms))
        self.dice, self.now, self.provider = random.Random(seed), 1000.0, answers
        self.is_busy = lambda loop: True
        self.standing, self.records, self.runs, self.sent = None, [], [], defaultdict(list)
        self.dropped = 0
        self._chain, self._pause, self._one_turn = chain, pause, one_turn
        self._models = {m.served_at: ModelHealth(m, a) for a, m in definition.models.items()}
        self._watchdogs = defaultdict(Watchdog)
        self._waiting, self._overdue = {}, set()  # the first has each request's host
        self._due, self._order = [], count()
        for n in range(agents):
            self._resume(self._agent(f"l{n}", f"h{n % hosts}"), self.dice.random() * pause)
        self._resume(self._service(), 0)

    def run(self, seconds, provider=answers, until=lambda: False):
        self.provider, end = provider, self.now + seconds
        while self._due[0][0] <= end and not until():
            self.now, _, process = heapq.heappop(self._due)
            self._resume(process, next(process))
        return self

    @property
    def steps(self):
        return [r.terms.evidence.step if r.active else "all" for r in self.records]

    @property
    def is_away(self):
        return bool(self.standing and self.standing.active)

    def handle(self, loop, new_run=None):
        handle = replace(_handle(self._chain), id=loop)
        if not self.is_away:
            return handle
        terms = self.standing.terms
        by = Diversion(
            record=f"override.{self.plan.name}.{len(self.records)}",
            record_hash="",
            model=terms.set.model,
            percent=terms.select.percent,
        )
        failover = ActiveFailover(
            diversion=by,
            definition=REVISION.name,
            revisions=terms.select.revisions,
            served_at=self.plan.model.served_at,
            but=terms.select.but,
        )
        return diverted(handle, Failovers(active=(failover,)), new_run)

    def health(self, model):
        return self._models[model.served_at]

    def is_failing(self, model):
        return bool(self.health(model).failing or (self.is_away and model == self.plan.model))

    def has_turns_on(self, model, loops):
        return any(it.loop in loops and it.place[1] == model.served_at for it in self._waiting)

    def _resume(self, process, seconds):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), process))

    def _carry_out(self, verdict):
        if verdict:
            terms = verdict.terms or self.standing.terms
            self.standing = Standing(terms, self.now, verdict.terms is not None)
            self.records.append(self.standing)

    def _service(self):
        for tick in count():
            failing, limits = [], []
            for health in self._models.values():
                if tick % 5 == 0:
                    health.forget(self.now)
                if health.is_in_trouble(self.now):
                    health.judge(self.now, self.plan.settings.after)
                if self.is_failing(health.model):
                    failing.append(place := (REVISION.name, health.model.served_at))
                    terms = self.is_away and health.model == self.plan.model and self.standing.terms
                    found = wait_limits(health, terms or None, self.now)
                    limits += [WaitLimit(place, *each) for each in found.items()]
            self._carry_out(decide(self.plan, self.standing, self, self.now))
            for host, watchdog in self._watchdogs.items():
                watchdog.hear(failing, limits, self.now)
                self._review(host, watchdog)
            yield 1

    def _review(self, host, watchdog):
        own = {sent: Wait(KIND, sent.at) for sent, at in self._waiting.items() if at == host}
        doubtful = watchdog.doubtful(own, self.now)
        self._overdue |= {*watchdog.overdue(doubtful, self.now)}
        for sent in doubtful:
            if self.now - sent.at > SHORTEST_HANG:
                self._tell(sent, host, number=0, waiting=self.now - sent.at)

    def _tell(self, sent, host, **figures):
        seen = Seen(self.now, sent.loop, host, Source(host), 1, sent=sent.at, **figures)
        self._models[sent.place[1]].add(seen)

    def _agent(self, name, host):
        for number in count():
            loop = f"{name}-{number}" if self._one_turn else name
            if self.is_busy(loop):
                if self.handle(loop).failover:
                    trial = begin_trial(self.plan, self.standing, self, self.now, loop, host)
                    self._carry_out(trial)
                began, served_by = self.now, (yield from self._run(loop, host))
                self.runs.append(Run(began, self.now, host, served_by))
            yield self._pause * (0.5 + self.dice.random())

    def _run(self, loop, host):
        choices, tries = Choices(self._watchdogs[host]), ()

        def ranked():
            return [choice.place for choice in choices.of(self.handle(loop), self.now)]

        place = choices.of(self.handle(loop, new_run=f"{loop}/{self.now}"), self.now)[0].place
        while (failure := (yield from self._request(loop, host, place, choices))) is not None:
            if failure == "dropped":
                place, tries = ranked()[0], ()
                continue
            retry_after = 0 if failure.is_providers else None
            tries = (*tries, Try(place, failure, self.now, retry_after))
            if (chosen := next_try(tries, ranked())) is None:
                return None
            if chosen.model != place:
                choices.note_failure(place, self.now)
            place = chosen.model
            yield max(chosen.not_before - self.now, 0)
        return self._models[place[1]].alias

    def _request(self, loop, host, place, choices):
        watchdog, alias = self._watchdogs[host], self._models[place[1]].alias
        sent, pinned = Sent(place, "", loop, self.plan.settings, self.now), self.handle(loop)
        model = pinned.on_listed(alias).model if alias != "balanced" else _handle(self._chain).model
        watchdog.note_request(sent)
        self.sent[alias].append(self.now)
        outcome = self.provider(alias, loop, host)
        takes, kind = (0.02, outcome) if isinstance(outcome, str) else (outcome, None)
        if takes > sent.settings.timeout:
            takes, kind = sent.settings.timeout, "timeout"
        self._waiting[sent] = host
        try:
            while (left := sent.at + takes - self.now) > 1e-6:
                yield min(left, 1)
                handle = self.handle(loop)
                moved = handle.diverted_by != pinned.diverted_by
                if moved and is_handed_over(replace(handle, model=model), False, handle):
                    return "dropped"
                give_up = sent.at, place, handle, self.now, self.now - sent.at
                if sent in self._overdue and choices.gives_up(*give_up):
                    self.dropped += 1
                    watchdog.note_fault(sent, "timeout", self.now)
                    self._tell(sent, host, kind="timeout")
                    return "dropped"
        finally:
            del self._waiting[sent]
        if kind is None:
            watchdog.note_wait(sent, KIND, takes, self.now, finished=True)
            self._tell(sent, host, seconds=takes, waits=(takes,))
            return None
        if (failure := Failure(kind)).is_providers:
            watchdog.note_fault(sent, kind, self.now)
        self._tell(sent, host, kind=kind)
        return failure
