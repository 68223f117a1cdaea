"""Carries out the commands on definitions, catalogs and overrides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...domain.aggregate import Aggregate, require_version
from ...domain.binding import define
from ...domain.catalog import RuntimeCatalog
from ...domain.models import is_blank
from ...domain.override import Override, is_amendment, not_active, terms_of
from ...domain.revisions import Revised
from ...events.commands import Define, PublishCatalog, Revert, SetOverride
from ...events.errors import ChangeError, quoted
from ...events.record import Record
from ...events.replies import CatalogDone, DefinitionDone, OverrideDone
from ..jetstream.clock import now
from ..state.journal_view import JournalView
from ..state.override_progress import OverrideProgress
from ..writing.command_context import CommandContext
from ..writing.writer import Writer
from .override_preview import preview


@dataclass
class FleetCommands:
    journal: JournalView
    writer: Writer
    progress: OverrideProgress

    async def define(self, name: str, command: Define, context: CommandContext) -> DefinitionDone:
        given = command.definition.name
        if given != name and not is_blank(given):
            message = f"the definition is named {quoted(given)}, but the subject says {name}"
            raise ChangeError("bad_request", message, field="definition.name")
        record, changed = await self._revise(
            f"definition.{name}", context, lambda: define(command.definition)
        )
        return DefinitionDone(
            changed=changed, revision=record.version, definition=record.data.definition
        )

    async def publish_catalog(
        self, name: str, command: PublishCatalog, context: CommandContext
    ) -> CatalogDone:
        record, changed = await self._revise(
            f"catalog.{name}", context, lambda: RuntimeCatalog(command.entries).published
        )
        return CatalogDone(changed=changed, revision=record.version, digest=record.data.digest)

    async def override(
        self, name: str, command: SetOverride, context: CommandContext
    ) -> OverrideDone:
        terms, journal = terms_of(command, now()), self.journal

        def decide(override: Override) -> None:
            if is_amendment(terms):
                context.reason = context.reason or journal.override(name).latest.reason
                override.amend(journal.fleet, terms, now())
            else:
                guarded = () if command.force else journal.running_loops()
                override.redeclare(journal.fleet, terms, now(), guarded)

        def create() -> Override:
            if is_amendment(terms):
                raise not_active(name)
            return Override.declare(name, terms, now())

        committed = await self._commit(f"override.{name}", context, decide, create)
        return await self._override_done(*committed, context)

    async def revert(self, name: str, command: Revert, context: CommandContext) -> OverrideDone:
        await self.journal.tail.caught_up()
        self.journal.override(name)
        committed = await self._commit(f"override.{name}", context, Override.revert)
        return await self._override_done(*committed, context)

    async def _revise(
        self, aggregate: str, context: CommandContext, revision: Callable[[], Any]
    ) -> tuple[Record[Any], bool]:
        name = aggregate.partition(".")[2]
        return await self._commit(
            aggregate,
            context,
            lambda old: old.revise(revision()),
            lambda: Revised.begin(name, revision()),
        )

    async def _override_done(
        self, record: Record[Any], changed: bool, context: CommandContext
    ) -> OverrideDone:
        if context.dry_run:
            return await preview(self.journal, self.progress, record, changed)
        if changed:
            self.writer.override_written.set()
        return OverrideDone(
            changed=changed, override=self.progress.report(record, await self.progress.settled())
        )

    async def _commit(
        self,
        aggregate: str,
        context: CommandContext,
        decide: Callable[[Any], None],
        create: Callable[[], Aggregate] | None = None,
    ) -> tuple[Record[Any], bool]:
        """The aggregate's record, and whether this command made it."""

        def checked(existing: Aggregate) -> None:
            require_version(existing.id, existing.version, context.if_version)
            decide(existing)

        def created() -> Aggregate:
            require_version(aggregate.partition(".")[2], 0, context.if_version)
            assert create is not None
            return create()

        fresh = self.journal.tail.caught_up()
        async with self.writer.lane(aggregate) as lane:
            await fresh
            record = await lane.commit(context, checked, created)
            await lane.settled()
            return record or self.journal.replayed[aggregate].latest, record is not None
