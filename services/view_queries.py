"""Answers the queries about what is: loops, definitions, catalogs, turns and overrides."""

from datetime import datetime
from operator import attrgetter

from msgspec.structs import asdict

from ..events import queries, replies
from ..events.errors import Problem
from ..events.loop import Handle
from ..events.override import LoopRefusal, OverrideReport
from ..events.selector import matches
from ..projections.turns import Turn
from .clock import now
from .journal import Journal
from .paging import PageBuilder, fitting
from .survey import Surveyor, refusals
from .turn_log import TurnLog

_LOOPS_NAMED = 1000
_MOST_TURNS = 2000  # more than fit a page


class ViewQueries:
    """Each is called once the journal's view has caught up."""

    def __init__(self, journal: Journal, turns: TurnLog, surveyor: Surveyor) -> None:
        self._journal = journal
        self._turns = turns
        self._surveyor = surveyor

    async def handle(self, name: str, query: queries.GetHandle) -> replies.HandleReply:
        journal = self._journal
        trail = journal.trails.get(f"loop.{name}")
        # What came before a corrupt record can still be looked at.
        if trail is None or query.at_version is None or query.at_version > trail.latest.version:
            trail = journal.loop(name)
        version = trail.latest.version if query.at_version is None else query.at_version
        if query.at_time is not None:
            version = await journal.version_at(trail, query.at_time)
        handle = await journal.handle_at(trail, version)
        return replies.HandleReply(
            handle=handle,
            record_hash=await journal.digest_at(trail, version),
            journal_id=journal.follower.identity,
        )

    async def loops(self, _: str, query: queries.ListLoops) -> replies.LoopsPage:
        await self._turns.follower.caught_up()
        page = PageBuilder[Handle | LoopRefusal](query.limit)
        last, moment, open_turns = None, now(), {}
        for name in self._journal.names("loop", query.after):
            item: Handle | LoopRefusal
            if trail := self._journal.sound_loop(name):
                if not matches(trail.basis.labels, query.labels, query.selector):
                    continue
                if not _matches(item := trail.handle, query):
                    continue
            else:
                item = next(refusals([(name, self._journal.corrupt[f"loop.{name}"])]))
            turns = self._turns.book.open(name, moment)
            if not page.add(item, extra=len(name) + 64 if turns else 0):
                break
            last = name
            if turns:
                oldest = min(turn.latest.version for turn in turns)
                open_turns[name] = replies.OpenTurns(count=len(turns), oldest_version=oldest)
        return replies.LoopsPage(
            handles=tuple(item for item in page.items if isinstance(item, Handle)),
            corrupt=tuple(item for item in page.items if isinstance(item, LoopRefusal)),
            open_turns=open_turns,
            next=last if page.more else None,
        )

    async def versions(self, _: str, query: queries.GetVersions) -> replies.VersionsReply:
        journal = self._journal
        trails = {name: trail for name in query.loops if (trail := journal.sound_loop(name))}
        return replies.VersionsReply(
            versions={name: trail.latest.version for name, trail in trails.items()},
            record_hashes={name: trail.digest[:16] for name, trail in trails.items()},
            corrupt=tuple(name for name in query.loops if f"loop.{name}" in journal.corrupt),
            journal_id=journal.follower.identity,
        )

    async def definition(self, name: str, query: queries.GetDefinition) -> replies.DefinitionReply:
        found, definition = self._journal.fleet.definition(name, query.revision)
        return replies.DefinitionReply(revision=found.revision, definition=definition)

    async def catalog(self, name: str, query: queries.GetCatalog) -> replies.CatalogReply:
        found, catalog = self._journal.fleet.published(name, query.revision)
        return replies.CatalogReply(
            revision=found.revision, digest=catalog.digest, entries=catalog.entries
        )

    async def resolve(self, name: str, query: queries.Resolve) -> replies.RuntimeReply:
        _, catalog = self._journal.fleet.catalog(name)
        return replies.RuntimeReply(runtime=catalog.resolve(**asdict(query)).as_tuple())

    async def resolve_target(self, name: str, query: queries.ResolveTarget) -> replies.RuntimeReply:
        _, catalog = self._journal.fleet.catalog(name)
        return replies.RuntimeReply(runtime=catalog.resolve_target(**asdict(query)).as_tuple())

    async def turns(self, name: str, query: queries.ListTurns) -> replies.TurnsPage:
        self._journal.loop(name)
        await self._turns.follower.caught_up()
        after, more = query.after or 0, False
        if query.turn is not None:
            found = [turn] if (turn := await self._turns.find(name, query.turn)) else []
        elif query.open:
            found = sorted(self._turns.book.open(name, now()), key=attrgetter("position"))
        else:
            found, more = await self._turns.page(name, after, min(query.limit, _MOST_TURNS))
        moment = now()
        wanted = [
            turn for turn in found if turn.position > after and _is_wanted(turn, query, moment)
        ]
        reports, cut = fitting((turn.report(moment) for turn in wanted), query.limit)
        last = wanted[len(reports) - 1] if cut else found[-1] if more else None
        return replies.TurnsPage(turns=reports, next=last.position if last else None)

    async def override(self, name: str, query: queries.GetOverride) -> replies.OverridePage:
        survey = await self._surveyor.survey(self._journal.override(name).latest)
        later = (item for item in survey.refused if item[0] > (query.after or ""))
        page, more = fitting(refusals(later), query.limit, share=0.7)
        return replies.OverridePage(
            override=survey.report,
            refusals=page,
            in_turn=tuple(survey.in_turn[:_LOOPS_NAMED]),
            next=page[-1].loop if more else None,
        )

    async def overrides(self, _: str, query: queries.ListOverrides) -> replies.OverridesPage:
        page = PageBuilder[OverrideReport | Problem](query.limit)
        last, carriers = None, await self._surveyor.carriers()
        for name in self._journal.names("override", query.after):
            item: OverrideReport | Problem
            if corrupt := self._journal.corrupt.get(f"override.{name}"):
                item = corrupt.problem
            else:
                item = (
                    await self._surveyor.survey(self._journal.override(name).latest, carriers)
                ).report
            if not page.add(item):
                break
            last = name
        return replies.OverridesPage(
            overrides=tuple(item for item in page.items if isinstance(item, OverrideReport)),
            corrupt=tuple(item for item in page.items if isinstance(item, Problem)),
            next=last if page.more else None,
        )


def _matches(handle: Handle, query: queries.ListLoops) -> bool:
    return (
        query.definition in (None, handle.definition.name)
        and query.mode in (None, handle.mode)
        and query.model in (None, handle.model_alias, handle.model and handle.model.name)
    )


def _is_wanted(turn: Turn, query: queries.ListTurns, moment: datetime) -> bool:
    if turn.never_ran and query.turn is None:
        return False
    older = query.before_version is None or turn.latest.version < query.before_version
    return older and query.open in (None, turn.is_open(moment))
