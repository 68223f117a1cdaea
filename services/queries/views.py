"""Answers the queries about the present: loops, definitions, catalogs, turns and overrides."""

import asyncio
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from time import monotonic
from typing import Any

from msgspec.structs import asdict

from ...domain.diversion import diverted
from ...domain.loop import Loop
from ...domain.marks import Mark
from ...domain.sweep import rollout_name
from ...domain.turn import Turn
from ...events import queries, replies
from ...events.errors import Problem
from ...events.loop import Handle
from ...events.override import LapsedTurn, LoopRefusal, OverrideReport
from ...projections.live.tally import Tally
from ..jetstream.clock import now
from ..state.canaries import Canaries
from ..state.failover_progress import FailoverProgress
from ..state.health_view import HealthView
from ..state.model_reports import ModelReports
from ..state.override_progress import OverrideProgress, refusal_by
from ..state.paging import PageBuilder, fitting
from ..state.shelver import Shelver
from ..state.ticks import a_few_at_a_time, yielding
from ..state.view_reader import ViewReader
from ..writing.follow_ups import FollowUps
from .loop_filter import LoopFilter, has_status
from .unknown_filters import warnings_of_listing

_LOOPS_NAMED = 1000
_SWEPT_FOR_A_PAGE = 256  # resting loops, each of which takes an append
_SEARCHING = 1.0  # seconds, after which a page goes out with the loops found so far
_MOST_TURNS = 2000  # more than fit a page


@dataclass
class ViewQueries(ViewReader):
    """Each is called once the journal's view has caught up."""

    progress: OverrideProgress
    follow_ups: FollowUps
    health: HealthView
    canaries: Canaries

    async def handle(self, name: str, query: queries.GetHandle) -> replies.HandleReply:
        journal = self.journal
        replayed = journal.replayed.get(f"loop.{name}")
        # What came before a corrupt record can still be looked at.
        if not replayed or query.at_version is None or query.at_version > replayed.latest.version:
            replayed = journal.loop(name)
        if query.at_version is None and replayed.aggregate.basis.idle:
            await self.follow_ups.sweep_if_behind(replayed)
        version = replayed.latest.version if query.at_version is None else query.at_version
        if query.at_time is not None:
            version = await journal.past.version_at(replayed, query.at_time)
        handle = await journal.past.handle_at(replayed, version)
        failovers = journal.failovers.at(query.at_time) if query.at_time else journal.failovers.now
        shown = diverted(handle, failovers) if query.at_version is None else handle
        return replies.HandleReply(
            handle=shown,
            undiverted=handle if shown.diverted_by else None,
            failovers=journal.failovers.now,
            record_hash=await journal.past.digest_at(replayed, version),
            journal_id=journal.tail.identity,
            resting=self.turns.resting.rests(replayed, now()),
            choices=self._choices(replayed.aggregate) if query.choices else None,
            **self._of_its_mode(handle) if query.full else {},
        )

    def _choices(self, loop: Loop) -> replies.Choices:
        menu = loop.menu(self.journal.fleet)
        return replies.Choices(
            modes={name: menu.efforts(it.model, it.model_alias) for name, it in menu.modes.items()},
            models={alias: menu.efforts(model, alias) for alias, model in menu.models.items()},
            efforts=menu.efforts(loop.own.model, loop.own.model_alias),
        )

    def _of_its_mode(self, handle: Handle) -> dict[str, Any]:
        revision = handle.definition
        _, definition = self.journal.fleet.definition(revision.name, revision.revision)
        mode, system = definition.mode(handle.mode), definition.effective_system(handle.mode)
        assert mode is not None
        return {"system": system, "tools": mode.tools, "tool_limits": mode.tool_limits}

    async def loops(self, _: str, query: queries.ListLoops) -> replies.LoopsPage:
        await self.turns.tail.caught_up()
        await Shelver(self.journal, self.turns).settle()
        page, held = PageBuilder[Handle | LoopRefusal](query.limit), self.journal.replayed
        shelves = {"resting": held.resting, "stopped": held.stopped}
        asked = [shelf for status, shelf in shelves.items() if has_status(status, query)]
        filters, stop_at = LoopFilter(query, self.journal), monotonic() + _SEARCHING
        last: str | None = None
        open_turns, swept = {}, 0
        resting: list[str] = []
        async for name in yielding(filters.candidates(asked)):
            item: Handle | LoopRefusal
            if swept == _SWEPT_FOR_A_PAGE or (last and monotonic() > stop_at):
                page.more = True
                break
            previous, last = last, name
            if (packed := held.shelved(name)) and not filters.selects(name, packed.labels):
                continue
            if replayed := self.journal.sound_loop(name):
                if not filters.selects(name, replayed.aggregate.basis.labels):
                    continue
                rests = self.turns.resting.rests(replayed, now())
                if not has_status("resting" if rests else replayed.aggregate.status, query):
                    continue
                swept += rests and await self.follow_ups.sweep_if_behind(replayed)
                if not filters.matches(item := self.journal.current(replayed)):
                    continue
            else:
                item = refusal_by(name, self.journal.corrupt[f"loop.{name}"])
            turns = self.turns.book.open(name)
            if not page.add(item, extra=len(name) + 64 if turns or query.status else 0):
                last = previous
                break
            resting += [name] * bool(replayed and rests)
            if turns:
                oldest = min(turn.latest.version for turn in turns)
                open_turns[name] = replies.OpenTurns(count=len(turns), oldest_version=oldest)
        warnings: tuple[str, ...] = ()
        if not (page.items or page.more or query.after):
            warnings = warnings_of_listing(self.journal.fleet, query)
            if (query.selector or query.labels) and not filters.has_selected:
                warnings += ("no live loop has labels that match",)
        return replies.LoopsPage(
            warnings=warnings,
            handles=tuple(item for item in page.items if isinstance(item, Handle)),
            corrupt=tuple(item for item in page.items if isinstance(item, LoopRefusal)),
            open_turns=open_turns,
            resting=tuple(resting),
            next=last if page.more else None,
        )

    async def versions(self, _: str, query: queries.GetVersions) -> replies.VersionsReply:
        journal = self.journal
        replayed = {name: loop for name in query.loops if (loop := journal.sound_loop(name))}
        if journal.sweep_news.causes:  # with no override or rollout ever, no loop is behind
            may_rest = [loop for loop in replayed.values() if loop.aggregate.basis.idle]
            behind = [loop for loop in may_rest if loop.aggregate.is_behind(journal.fleet)]
            await asyncio.gather(*map(self.follow_ups.sweep_if_behind, behind))
        return replies.VersionsReply(
            versions={name: replayed.latest.version for name, replayed in replayed.items()},
            record_hashes={name: replayed.digest[:16] for name, replayed in replayed.items()},
            corrupt=tuple(name for name in query.loops if f"loop.{name}" in journal.corrupt),
            journal_id=journal.tail.identity,
            head=journal.tail.position,
            up_since=self.turns.uptime.since,
            time=now(),
            failing=self.health.failing,
            wait_limits=self.health.wait_limits,
            taken_back=journal.fleet.taken_back_offline,
            spend_limits=journal.limits.now.digest,
            failovers=journal.failovers.now,
        )

    async def definition(self, name: str, query: queries.GetDefinition) -> replies.DefinitionReply:
        found, definition = self.journal.fleet.definition(name, query.revision)
        return replies.DefinitionReply(revision=found.revision, definition=definition)

    async def definitions(self, _: str, query: queries.ListDefinitions) -> replies.DefinitionsPage:
        progress, fleet = self.progress, self.journal.fleet
        moving, _awaited = await progress.settled()
        reports = (
            progress.definition_report(fleet, progress.tally, name, moving, in_use=True)
            for name in fleet.definition_names()
            if name > (query.after or "")
        )
        page, more = fitting(reports, query.limit)
        return replies.DefinitionsPage(definitions=page, next=page[-1].name if more else None)

    async def rollout(self, name: str, query: queries.GetRollout) -> replies.RolloutPage:
        progress, fleet = self.progress, self.journal.fleet
        comparison = await self.canaries.comparison(name)
        moving, _ = await progress.settled()
        fleet.definition(name)  # raises if it is unknown
        refusals = progress.refusals(fleet, progress.tally, rollout_name(name), query.after or "")
        page, more = fitting(refusals, query.limit, share=0.5)
        return replies.RolloutPage(
            definition=progress.definition_report(fleet, progress.tally, name, moving),
            refusals=page,
            comparison=comparison,
            next=page[-1].loop if more else None,
        )

    async def catalog(self, name: str, query: queries.GetCatalog) -> replies.CatalogReply:
        found, catalog = self.journal.fleet.published(name, query.revision)
        return replies.CatalogReply(
            revision=found.revision, digest=catalog.digest, entries=catalog.entries
        )

    async def resolve(self, name: str, query: queries.Resolve) -> replies.RuntimeReply:
        _, catalog = self.journal.fleet.catalog(name)
        return replies.RuntimeReply(runtime=catalog.resolve(**asdict(query)).as_tuple())

    async def resolve_target(self, name: str, query: queries.ResolveTarget) -> replies.RuntimeReply:
        _, catalog = self.journal.fleet.catalog(name)
        return replies.RuntimeReply(runtime=catalog.resolve_target(**asdict(query)).as_tuple())

    async def list_turns(self, name: str, query: queries.ListTurns) -> replies.TurnsPage:
        self.journal.loop(name)
        await self.turns.tail.caught_up()
        after, more, book = query.after or 0, False, self.turns.book
        if query.turn is not None:
            found = [turn] if (turn := await self.turns.find(name, query.turn)) else []
        elif query.open:
            found = sorted(book.unended(name), key=attrgetter("position"))
        else:
            found, more = await self.turns.page(name, after, min(query.limit, _MOST_TURNS))
        older = [turn for turn in found if _is_older(turn, query)]
        wanted = [turn for turn in older if turn.position > after and _is_wanted(turn, query)]
        if query.before_version is None:
            scored = await a_few_at_a_time(wanted[: query.limit + 1], self.turns.report)
        else:  # a wait for adoption, which should need no reads
            scored = [turn.report(book.expiry(turn)) for turn in wanted]
        reports, cut = fitting(scored, query.limit, share=0.8)
        lapsed = (turn.latest.turn for turn in older if turn.lapsed and query.open)
        last = wanted[len(reports) - 1] if cut else found[-1] if more else None
        return replies.TurnsPage(
            turns=reports,
            lapsed=fitting(lapsed, _LOOPS_NAMED, share=0.2)[0],
            awaited=self.turns.awaited if query.open else 0,
            next=last.position if last else None,
        )

    async def override(self, name: str, query: queries.GetOverride) -> replies.OverridePage:
        progress, record = self.progress, self.journal.override(name).latest
        if query.at_version:
            record = await self.journal.past.record_at(
                self.journal.override(name), query.at_version
            )
            return replies.OverridePage(
                override=Tally().report(record), refusals=(), in_turn=(), next=None
            )
        report = progress.report(record, await progress.settled())
        if report.evidence and not report.sweeping:
            return await self._failover(report)
        refusals = progress.refusals(self.journal.fleet, progress.tally, name, query.after or "")
        page, more = fitting(refusals, query.limit, share=0.5)
        return replies.OverridePage(
            override=report,
            refusals=page,
            in_turn=tuple(sorted(islice(progress.tally.loops(name, Mark.IN_TURN), _LOOPS_NAMED))),
            lapsed=fitting(await progress.lapsed_turns(name, _LOOPS_NAMED), _LOOPS_NAMED, 0.3)[0],
            next=page[-1].loop if more else None,
        )

    async def _failover(self, report: OverrideReport) -> replies.OverridePage:
        failovers = FailoverProgress(self.journal, self.turns)
        turns = (behind := await failovers.behind())[report.name]
        in_turn = (loop for it in turns if not it.lapsed for loop in it.by_loop)
        by_loop = (each for it in turns if it.lapsed for each in it.by_loop.items())
        lapsed = (LapsedTurn(loop, id) for loop, ids in by_loop for id in ids)
        return replies.OverridePage(
            override=failovers.counted(report, behind),
            refusals=(),
            in_turn=tuple(sorted({*islice(in_turn, _LOOPS_NAMED)})),
            lapsed=fitting(lapsed, _LOOPS_NAMED, 0.3)[0],
            next=None,
        )

    async def models(self, _: str, query: queries.ListModels) -> replies.ModelsPage:
        after = query.after or 0
        reports = (report for report, _ in ModelReports(self.health).with_totals())
        page, more = fitting(islice(reports, after, None), query.limit)
        return replies.ModelsPage(models=page, next=after + len(page) if more else None)

    async def overrides(self, _: str, query: queries.ListOverrides) -> replies.OverridesPage:
        journal, settled = self.journal, await self.progress.settled()
        behind = await (failovers := FailoverProgress(journal, self.turns)).behind()

        def item(name: str) -> OverrideReport | Problem:
            if corrupt := journal.corrupt.get(f"override.{name}"):
                return corrupt.problem
            report = self.progress.report(journal.override(name).latest, settled)
            return failovers.counted(report, behind)

        names = journal.names("override", query.after)
        page, more = fitting(map(item, names), query.limit)
        return replies.OverridesPage(
            overrides=tuple(item for item in page if isinstance(item, OverrideReport)),
            corrupt=tuple(item for item in page if isinstance(item, Problem)),
            next=names[len(page) - 1] if more else None,
        )


def _is_older(turn: Turn, query: queries.ListTurns) -> bool:
    return query.before_version is None or turn.latest.version < query.before_version


def _is_wanted(turn: Turn, query: queries.ListTurns) -> bool:
    return query.open in (None, turn.is_open) and (query.turn is not None or not turn.never_ran)
