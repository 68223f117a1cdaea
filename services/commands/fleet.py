"""Carries out the commands on definitions, catalogs, rollouts and overrides."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from ...domain.active_override import ActiveOverride, RunningLoop, may_lose_loops
from ...domain.binding import define
from ...domain.catalog import RuntimeCatalog
from ...domain.failover import kept_reason
from ...domain.models import is_blank
from ...domain.override import Override, confined, is_amendment, not_active, terms_of
from ...domain.revisions import Revised
from ...domain.rollout import Rollout
from ...events.commands import (
    Define,
    EndFailover,
    KeepFailover,
    PublishCatalog,
    Revert,
    SetOverride,
    SetRollout,
)
from ...events.errors import ChangeError, quoted
from ...events.override import Terms
from ...events.record import Record
from ...events.replies import CatalogDone, DefinitionDone, OverrideDone, RolloutDone
from ...events.rollout import DefinedWithRollout
from ..jetstream.clock import now
from ..state.failover_progress import FailoverProgress
from ..state.override_progress import OverrideProgress
from ..state.survey import Survey
from ..state.view_reader import ViewReader
from ..writing.command_context import CommandContext
from ..writing.writer import Create, Decide, Writer
from .override_preview import preview, tally_of_rollout


class _Overtaken(Exception):
    """An override got other terms while its loops were being surveyed."""


@dataclass
class FleetCommands(ViewReader):
    writer: Writer
    progress: OverrideProgress

    async def define(self, name: str, command: Define, context: CommandContext) -> DefinitionDone:
        given = command.definition.name
        if given != name and not is_blank(given):
            message = f"the definition is named {quoted(given)}, but the subject says {name}"
            raise ChangeError("bad_request", message, field="definition.name")
        record, changed = await self._commit(
            f"definition.{name}",
            context,
            lambda old: old.define(self.journal.fleet, define(command.definition), command),
            lambda: Revised.begin(name, define(command.definition)),
        )
        if changed and isinstance(record.data, DefinedWithRollout) and not context.dry_run:
            self.writer.sweep_due.set()
        fleet = self.journal.fleet
        return DefinitionDone(
            changed=changed,
            revision=record.version,
            definition=record.data.definition,
            base=fleet.base_of(record) if changed else fleet.default_revision(name),
        )

    async def rollout(self, name: str, command: SetRollout, context: CommandContext) -> RolloutDone:
        journal, progress = self.journal, self.progress
        record = await self.writer.transact(
            f"rollout.{name}",
            context,
            lambda rollout: rollout.step(journal.fleet, command),
            lambda: Rollout.begin(journal.fleet, name, command),
        )
        if record and context.dry_run:
            fleet = journal.fleet.supposing(record)
            tally = await tally_of_rollout(progress, fleet, name)
            report = progress.definition_report(fleet, tally, name, set())
        else:
            self.writer.sweep_due.set()
            moving, _ = await progress.settled()
            report = progress.definition_report(journal.fleet, progress.tally, name, moving)
        return RolloutDone(changed=record is not None, definition=report)

    async def publish_catalog(
        self, name: str, command: PublishCatalog, context: CommandContext
    ) -> CatalogDone:
        record, changed = await self._commit(
            f"catalog.{name}",
            context,
            lambda old: old.publish(RuntimeCatalog(command.entries).published),
            lambda: Revised.begin(name, RuntimeCatalog(command.entries).published),
        )
        return CatalogDone(changed=changed, revision=record.version, digest=record.data.digest)

    async def override(
        self, name: str, command: SetOverride, context: CommandContext
    ) -> OverrideDone:
        terms, journal = terms_of(command, now()), self.journal

        def own_terms() -> Terms:
            active = journal.fleet.overrides.get(name)
            old = active.terms.select if active else None
            return replace(terms, select=confined(terms.select, context.right.confined_to, old))

        await journal.tail.caught_up()
        old, is_guarded = (
            journal.fleet.overrides.get(name),
            not (command.force or is_amendment(terms)),
        )
        cases = await self._cases(old, own_terms()) if old and is_guarded else []

        def decide(override: Override) -> None:
            if is_amendment(terms):
                override.amend(journal.fleet, terms, context.actor, now())
                context.reason = command.reason or (
                    kept_reason(override.terms)
                    if override.terms.kept_until
                    else journal.override(name).latest.reason
                )
            elif is_guarded and journal.fleet.overrides.get(name) is not old:
                raise _Overtaken
            else:
                override.redeclare(journal.fleet, own_terms(), now(), cases)

        def create() -> Override:
            if is_amendment(terms):
                raise not_active(name)
            return Override.declare(name, own_terms(), now())

        try:
            return await self._commit_override(name, context, decide, create)
        except _Overtaken:
            return await self.override(name, command, context)

    async def _cases(self, old: ActiveOverride, terms: Terms) -> list[RunningLoop]:
        """One loop of each kind to try new terms on. Found here, as a decision cannot await."""
        new = ActiveOverride.named(old.carried.name, terms)._replace(teams=self.journal.fleet.teams)
        if not may_lose_loops(old, new):
            return []
        survey, cases = Survey(self.journal, self.turns), []
        for loop, _, _ in *await survey.awake((old, new)), *(await survey.resting((old, new)))[0]:
            with suppress(ChangeError):  # its revision is corrupt
                if loop.status == "running":
                    menu = loop.menu(self.journal.fleet)
                    cases.append((loop.id, loop.basis.definition, loop.basis.labels, menu))
        return cases

    async def revert(self, name: str, command: Revert, context: CommandContext) -> OverrideDone:
        return await self._on_override(name, context, lambda override: override.take_back(now()))

    async def keep_failover(
        self, name: str, command: KeepFailover, context: CommandContext
    ) -> OverrideDone:
        def keep(override: Override) -> None:
            override.keep(now() + timedelta(seconds=command.expires_in), context.actor)
            context.reason = command.reason or kept_reason(override.terms)

        return await self._on_override(name, context, keep)

    async def end_failover(
        self, name: str, command: EndFailover, context: CommandContext
    ) -> OverrideDone:
        barred_until = now() + timedelta(seconds=command.expires_in)
        return await self._on_override(name, context, lambda override: override.end(barred_until))

    async def _on_override(
        self, name: str, context: CommandContext, decide: Callable[[Override], None]
    ) -> OverrideDone:
        await self.journal.tail.caught_up()
        self.journal.override(name)  # raises if it is unknown
        return await self._commit_override(name, context, decide, lambda: None)

    async def _commit_override(
        self, name: str, context: CommandContext, decide: Decide, create: Create
    ) -> OverrideDone:
        record, changed = await self._commit(f"override.{name}", context, decide, create)
        if context.dry_run:
            done = await preview(self.progress, record, changed)
        else:
            if changed:
                self.writer.sweep_due.set()
            report = self.progress.report(record, await self.progress.settled())
            done = OverrideDone(changed=changed, override=report)
        if record.data.evidence:
            failovers = FailoverProgress(self.journal, self.turns)
            return replace(
                done, override=failovers.counted(done.override, await failovers.behind())
            )
        return done

    async def _commit(
        self, aggregate: str, context: CommandContext, decide: Decide, create: Create
    ) -> tuple[Record[Any], bool]:
        """Returns the command's record and True, or else the aggregate's latest and False."""
        record = await self.writer.transact(aggregate, context, decide, create)
        return record or self.journal.replayed[aggregate].latest, record is not None
