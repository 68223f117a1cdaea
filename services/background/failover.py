"""Sets and ends automatic overrides. Every replica decides; compare-and-swap lets one act."""

import asyncio
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from ...domain.failover import Plan, Verdict, decide
from ...domain.override import Override, in_oldest_form
from ...events.errors import ChangeError
from ...events.override import FAILOVER
from ...events.record import digest, encode
from ..jetstream.clock import now
from ..jetstream.stream import WAIT, StoreFailed
from ..state.health_view import HealthView
from ..writing.command_context import CommandContext
from ..writing.writer import Writer

log = logging.getLogger("loopsteer")

_GATHER = 0.1  # seconds for other clients' reports to come in, before a decision
_IN_TROUBLE, _ALL_WELL = 0.2, 1.0  # between looks
_FORGET_EVERY = 5.0


@dataclass
class Failover:
    health: HealthView
    writer: Writer

    async def run(self) -> None:
        health, forgot_at = self.health, monotonic()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_IN_TROUBLE if health.failing else _ALL_WELL):
                    await health.news.wait()
                await asyncio.sleep(_GATHER)
            health.news.clear()
            await health.take_in_ends()
            if monotonic() - forgot_at > _FORGET_EVERY:
                health.forget()
                forgot_at = monotonic()
            health.review()
            for definition, served_at in health.failing:
                for plan in health.plans(definition):
                    if plan.model.served_at == served_at and self._decide(plan):
                        await self._carry_out(plan)

    def _decide(self, plan: Plan) -> Verdict | None:
        health = self.health
        return decide(plan, health.standing(plan), health.of(plan.definition), now().timestamp())

    async def _carry_out(self, plan: Plan) -> None:
        """It is decided again on the latest record, so a replica that comes second does nothing."""
        journal = self.health.journal
        context = CommandContext(
            actor=FAILOVER,
            reason=None,
            command_id=secrets.token_hex(16),
            command_hash=digest(encode(plan.name)),
        )

        def change(override: Override) -> None:
            if verdict := self._decide(plan):
                context.reason = verdict.reason
                if verdict.terms:
                    override.redeclare(journal.fleet, in_oldest_form(verdict.terms), now(), ())
                else:
                    override.revert()

        def create() -> Override | None:
            if (verdict := self._decide(plan)) is None or verdict.terms is None:
                return None
            context.reason = verdict.reason
            return Override.declare(plan.name, in_oldest_form(verdict.terms), now())

        try:
            await journal.tail.caught_up()
            async with self.writer.lane(f"override.{plan.name}") as lane:
                if record := await lane.commit(context, change, create):
                    await lane.settled()
                    self.writer.sweep_due.set()
                    fields = {"override": plan.name, "detail": record.reason}
                    log.warning("failover", extra={"fields": fields})
        except (ChangeError, StoreFailed) as error:
            log.error("cannot fail over", extra={"fields": {"detail": str(error)}})
            await asyncio.sleep(WAIT)
