"""Carries out the commands on definitions, catalogs and overrides."""

from typing import Any

from ..domain.aggregate import require_version
from ..domain.binding import define
from ..domain.catalog import RuntimeCatalog
from ..domain.models import is_blank
from ..domain.override import ActiveOverride, Override, require_loops_kept, terms_of
from ..events.commands import Define, PublishCatalog, Revert, SetOverride
from ..events.errors import ChangeError, quoted
from ..events.record import Event, Record
from ..events.replies import CatalogDone, DefinitionDone, OverrideDone
from .clock import now
from .journal import Journal
from .stamp import Stamp
from .survey import Surveyor
from .sweeper import Sweeper
from .trail import Trail
from .writer import Decide, Writer


class FleetCommands:
    def __init__(
        self, journal: Journal, writer: Writer, sweeper: Sweeper, surveyor: Surveyor
    ) -> None:
        self._journal = journal
        self._writer = writer
        self._sweeper = sweeper
        self._surveyor = surveyor

    async def define(self, name: str, command: Define, stamp: Stamp) -> DefinitionDone:
        given = command.definition.name
        if given != name and not is_blank(given):
            message = f"the definition is named {quoted(given)}, but the subject says {name}"
            raise ChangeError("bad_request", message, field="definition.name")

        def decide(trail: Trail | None) -> Event | None:
            require_version(name, _version(trail), command.if_version)
            return _if_new(define(command.definition), trail)

        record, changed = await self._commit(f"definition.{name}", stamp, decide)
        return DefinitionDone(
            changed=changed, revision=record.version, definition=record.data.definition
        )

    async def publish_catalog(
        self, name: str, command: PublishCatalog, stamp: Stamp
    ) -> CatalogDone:
        def decide(trail: Trail | None) -> Event | None:
            require_version(name, _version(trail), command.if_version)
            return _if_new(RuntimeCatalog(command.entries).published, trail)

        record, changed = await self._commit(f"catalog.{name}", stamp, decide)
        return CatalogDone(changed=changed, revision=record.version, digest=record.data.digest)

    async def override(self, name: str, command: SetOverride, stamp: Stamp) -> OverrideDone:
        terms, fleet = terms_of(command, now()), self._journal.fleet

        def decide(trail: Trail | None) -> Event | None:
            require_version(name, _version(trail), command.if_version)
            if trail is None:
                return Override.declare(name, terms, now()).collect()
            override = trail.override()
            newest = next(reversed(fleet.overrides), None) == name
            override.redeclare(terms, now(), newest=newest)
            if name in fleet.overrides and not command.force:
                new = ActiveOverride.named(name, terms)
                require_loops_kept(fleet.overrides[name], new, self._journal.running_loops())
            return override.collect()

        return await self._commit_override(name, stamp, decide)

    async def revert(self, name: str, command: Revert, stamp: Stamp) -> OverrideDone:
        def decide(_: Trail | None) -> Event | None:
            override = self._journal.override(name).override()
            require_version(name, override.version, command.if_version)
            override.revert()
            return override.collect()

        return await self._commit_override(name, stamp, decide)

    async def _commit_override(self, name: str, stamp: Stamp, decide: Decide) -> OverrideDone:
        record, changed = await self._commit(f"override.{name}", stamp, decide)
        if stamp.dry_run:
            return await self._surveyor.preview(record, changed)
        if changed:
            self._sweeper.claim()
        return OverrideDone(changed=changed, override=(await self._surveyor.survey(record)).report)

    async def _commit(
        self, aggregate: str, stamp: Stamp, decide: Decide
    ) -> tuple[Record[Any], bool]:
        fresh = self._journal.follower.caught_up()
        async with self._writer.lane(aggregate) as lane:
            await fresh
            record = await lane.commit(stamp, decide)
            await lane.settled()
            return record or self._journal.trails[aggregate].latest, record is not None


def _version(trail: Trail | None) -> int:
    return trail.latest.version if trail else 0


def _if_new(revision: Event, trail: Trail | None) -> Event | None:
    return None if trail and trail.latest.data == revision else revision
