"""Writes the records of failovers. Every replica decides, and compare-and-swap lets one act."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, thread_time
from typing import TypeVar

from ...domain.failover import Verdict, begin_trial, decide, trial_due_at
from ...domain.failover_plans import Plan
from ...domain.override import Override
from ...events.errors import ChangeError
from ...events.loop import Handle
from ...events.override import FAILOVER
from ...events.record import digest, encode
from ..jetstream.clock import now
from ..jetstream.stream import WAIT, StoreFailed
from ..state.health_view import HealthView
from ..telemetry.logs import log
from .command_context import CommandContext
from .writer import Writer

_T = TypeVar("_T")

_GATHER = 0.1  # seconds for other clients' reports to come in, before a decision
_IN_TROUBLE, _ALL_WELL = 0.2, 1.0  # between reviews
_SHARE = 0.01  # the most of a core that reviews may take
_FORGET_EVERY = 5.0


@dataclass
class Failovers:
    health: HealthView
    writer: Writer
    trials_due: dict[str, Plan] = field(default_factory=dict)  # by the override's name

    async def run(self) -> None:
        """Reviews the models' health whenever there is news of trouble, and else once a second."""
        health, forgot_at, took = self.health, monotonic(), 0.0
        while True:
            with suppress(TimeoutError):
                pause = max(_IN_TROUBLE, took / _SHARE) if health.failing else _ALL_WELL
                async with asyncio.timeout(min(pause, _ALL_WELL)):
                    await health.news.wait()
                await asyncio.sleep(_GATHER)
            health.news.clear()
            await health.take_in_ends()
            if monotonic() - forgot_at > _FORGET_EVERY:
                health.forget()
                forgot_at = monotonic()
            began = thread_time()
            health.review()
            took = thread_time() - began
            if not await self._take_steps():
                await asyncio.sleep(WAIT)

    async def _take_steps(self) -> bool:
        """Takes the steps that are due. False if one could not be stored."""
        plans = [plan for place in self.health.failing for plan in self.health.plans_for(place)]
        stored = [await self._carry_out(plan, partial(self._ask, decide, plan)) for plan in plans]
        due = (plan for plan in plans if self._ask(trial_due_at, plan) <= now().timestamp())
        self.trials_due = {plan.name: plan for plan in due}
        return all(stored)

    async def offer_trial(self, loop: Handle, host: str) -> None:
        """Lets a diverted loop that is starting a run try the failed model, if a trial is due."""
        if plan := self.trials_due.get(loop.failover or ""):
            verdict = partial(self._ask, partial(begin_trial, loop=loop.id, host=host), plan)
            if verdict():
                del self.trials_due[plan.name]  # so that other runs do not wait for this one
                await self._carry_out(plan, verdict)

    def _ask(self, rule: Callable[..., _T], plan: Plan) -> _T:
        health = self.health
        return rule(plan, health.standing(plan), health.of(plan.definition), now().timestamp())

    async def _carry_out(self, plan: Plan, verdict_now: Callable[[], Verdict | None]) -> bool:
        """Writes a verdict, decided again under the lock so that only one replica acts on it."""
        if verdict_now() is None:
            return True
        journal, aggregate = self.health.journal, f"override.{plan.name}"
        context = CommandContext(
            actor=FAILOVER,
            reason=None,
            command_id=secrets.token_hex(16),
            command_hash=digest(encode(plan.name)),
        )

        def change(override: Override) -> None:
            if verdict := verdict_now():
                context.reason = verdict.reason
                if verdict.terms:
                    override.redeclare(journal.fleet, verdict.terms, now(), ())
                else:
                    override.revert()

        def create() -> Override | None:
            if (verdict := verdict_now()) is None or verdict.terms is None:
                return None
            context.reason = verdict.reason
            return Override.declare(plan.name, verdict.terms, now())

        try:
            if record := await self.writer.transact(aggregate, context, change, create):
                log.warning("failover", override=plan.name, detail=record.reason)
        except (ChangeError, StoreFailed) as error:
            log.error("cannot fail over", detail=str(error))
            return False
        return True
