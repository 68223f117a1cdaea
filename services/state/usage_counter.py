"""Feeds the metrics of spend and waits. Every replica hears the same, and so counts the same."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from ...domain.turn import Turn
from ...events.errors import ChangeError
from ...events.spend import Spend
from ..telemetry.usage_metrics import Labels, UsageMetrics
from .health_view import HealthView, ModelRequests


class UsageCounter:
    def __init__(self, health: HealthView) -> None:
        self.health = health
        self.metrics = UsageMetrics(self._of_latest_revisions)

    async def run(self) -> None:
        """Begins once the replica has caught up, so that a restart counts nothing again."""
        waiting = asyncio.Queue[tuple[Turn, Spend]]()
        self.health.turns.book.on_spend.append(lambda *spent: waiting.put_nowait(spent))
        self.health.on_requests.append(self._count_waits)
        while True:
            with suppress(ChangeError):  # the journal has lost what the turn pinned
                await self._count_spend(*await waiting.get())

    def _of_latest_revisions(self) -> Iterator[Labels]:
        fleet = self.health.journal.fleet
        for name in fleet.definition_names():
            revisions = fleet.revisions(name)
            yield from ((name, len(revisions), alias) for alias in revisions[-1].models)

    async def _count_spend(self, turn: Turn, more: Spend) -> None:
        journal, name = self.health.journal, turn.last.subject
        if not (loop := journal.sound_loop(name)) or loop.latest.version < turn.latest.version:
            await journal.tail.caught_up()
        handle = await journal.past.pinned_by(journal.loop(name), turn.latest)
        definition = handle.definition
        self.metrics.spent((definition.name, definition.revision, handle.model_alias), more)

    def _count_waits(self, requests: ModelRequests) -> None:
        definition, _, alias, seen = requests
        if seen.number and seen.waits and seen.stage != "rest":
            labels = definition, seen.revision, alias
            self.metrics.waited(labels, seen.number, seen.seconds, seen.waits)
