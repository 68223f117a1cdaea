"""Feeds the metrics of spend and waits. Every replica hears the same, and so counts the same."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from ...domain.turn import Turn
from ...events.errors import ChangeError
from ...events.model import NO_MODEL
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

    def label_of(self, definition: str, alias: str | None, model: str) -> str:
        """Returns a model's alias, or its name if some revision of the definition has it.

        A program can give a loop a model of any name, so those are all `other`.
        """
        revisions = self.health.journal.fleet.revisions(definition)
        names = (mode.model.name for each in reversed(revisions) for mode in each.modes)
        return alias or (model if model in names else "other")

    def _labels(self, definition: str, revision: int, alias: str | None, model: str) -> Labels:
        return definition, str(revision), self.label_of(definition, alias, model)

    def _of_latest_revisions(self) -> Iterator[Labels]:
        fleet = self.health.journal.fleet
        for name in fleet.definition_names():
            latest, number = fleet.revisions(name)[-1], str(len(fleet.revisions(name)))
            inline = {mode.model.name for mode in latest.modes if not mode.model_alias}
            yield from ((name, number, model) for model in (*latest.models, *inline))

    async def _count_spend(self, turn: Turn, more: Spend) -> None:
        journal, name = self.health.journal, turn.last.subject
        if not (loop := journal.sound_loop(name)) or loop.latest.version < turn.latest.version:
            await journal.tail.caught_up()
        handle = await journal.past.pinned_by(journal.loop(name), turn.latest)
        definition, model = handle.definition, (handle.model or NO_MODEL).name
        labels = self._labels(definition.name, definition.revision, handle.model_alias, model)
        self.metrics.spent(labels, more)

    def _count_waits(self, requests: ModelRequests) -> None:
        definition, model, alias, seen = requests
        if seen.number and seen.waits and seen.stage != "rest":
            labels = self._labels(definition, seen.revision, alias, model.name)
            self.metrics.waited(labels, seen.number, seen.seconds, seen.waits)
