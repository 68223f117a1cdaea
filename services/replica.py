"""One replica of the service: the one place where everything is wired together."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import get_args

from ..events import commands, queries
from ..events.subjects import Subjects
from ..transport.endpoint import Endpoint
from ..transport.link import Link
from .api.broker import Broker
from .api.condition import Condition
from .api.gate import Gate
from .api.health import serving_health
from .api.intake import BUDGET, Intake
from .api.roster import Roster
from .background.lease_keeper import LeaseKeeper
from .background.limit_keeper import LimitKeeper
from .background.snapshots import Snapshots
from .background.sweeper import Sweeper
from .background.timers import Timers
from .commands.fleet import FleetCommands
from .commands.limit_checks import LimitChecks
from .commands.loops import LoopCommand, LoopCommands
from .commands.proposals import ProposalCommands
from .commands.reports import Reports
from .commands.scores import ScoreCommands
from .commands.spend_limits import SpendCommands
from .commands.teams import TeamCommands
from .commands.turns import TurnCommands
from .jetstream.clock import now, skew
from .jetstream.setup import CannotServe, prepare, server_fault
from .jetstream.storage import Storage
from .jetstream.stream import Stream
from .queries.choices import ChoicesQuery
from .queries.incidents import IncidentQuery
from .queries.news import NewsQuery
from .queries.questions import Questions
from .queries.records import RecordQueries
from .queries.spend_limits import SpendQueries
from .queries.summary import SummaryQuery
from .queries.teams import TeamQueries
from .queries.views import ViewQueries
from .state.canaries import Canaries
from .state.health_view import HealthView
from .state.journal_view import JournalView
from .state.ledger import Ledger
from .state.limit_reports import LimitReports
from .state.model_reports import ModelReports
from .state.override_progress import OverrideProgress
from .state.shelver import Shelver
from .state.spend_view import SpendView
from .state.turns_view import TurnsView
from .state.usage_counter import UsageCounter
from .telemetry.guard_metrics import GuardMetrics
from .telemetry.limit_metrics import LimitMetrics
from .telemetry.logs import log
from .telemetry.metrics import Metrics, ModelMetrics
from .writing.command_context import CommandHandlers
from .writing.failovers import Failovers
from .writing.follow_ups import FollowUps
from .writing.guards import Guards
from .writing.spend_marks import MarkWriter
from .writing.writer import Writer


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint
    subjects: Subjects
    stream_replicas: int = 1
    turn_retention: float | None = None  # seconds; 0 is unlimited, and None leaves it as it is
    max_bytes: int | None = None  # for both streams together; None leaves it as it is
    http: tuple[str, int] | None = None
    accept_old_server: bool = False  # for `dev`, whose one node is safe on 2.9


class Replica:
    def __init__(
        self, link: Link, subjects: Subjects, journal_stream: Stream, turns_stream: Stream
    ) -> None:
        self.metrics = Metrics()
        self._link = link
        self._turns = turns = TurnsView(
            turns_stream, subjects, Storage(journal_stream, turns_stream)
        )
        self._journal = journal = JournalView(journal_stream, subjects, turns.book.pins)
        health, canaries = HealthView(journal, turns), Canaries(journal, turns)
        self._spend = spend = SpendView(journal, turns)
        turns.in_snapshots.append(spend)
        limits = LimitReports(journal, turns, spend)
        self.metrics.registry.register(LimitMetrics(limits.all))
        self.condition = Condition(journal, turns, link, ModelReports(health), limits, canaries)
        self._roster = Roster(link, subjects, self.condition)
        writer = Writer(journal, self.metrics)
        follow_ups = FollowUps(journal, turns, writer)
        failovers, self._reports = Failovers(health, writer), Reports(link, subjects, health)
        self.metrics.registry.register((usage := UsageCounter(health)).metrics)
        totals = ModelReports(health).with_totals
        self.metrics.registry.register(ModelMetrics(totals, usage.label_of))
        self.metrics.registry.register(GuardMetrics(lambda: journal.fleet.rollouts.values()))
        progress = OverrideProgress(journal, turns)
        self._snapshots = Snapshots(journal, turns)
        on_loops = LoopCommands(journal, turns, writer, follow_ups)
        on_turns = TurnCommands(
            journal, turns, follow_ups, failovers, LimitChecks(journal, turns, spend)
        )
        marks, of_limits = MarkWriter(writer, spend), SpendQueries(limits)
        on_limits = SpendCommands(journal, turns, writer, spend, marks)
        on_fleet = FleetCommands(journal, turns, writer, progress)
        ledger = Ledger(journal, turns)
        questions = Questions(journal, turns, ledger)
        views = ViewQueries(journal, turns, progress, follow_ups, health, canaries)
        records = RecordQueries(journal, turns)
        on_teams, about_teams = TeamCommands(journal, writer), TeamQueries(journal)
        handlers: CommandHandlers = {
            commands.Define: on_fleet.define,
            commands.PublishCatalog: on_fleet.publish_catalog,
            commands.SetOverride: on_fleet.override,
            commands.Revert: on_fleet.revert,
            commands.KeepFailover: on_fleet.keep_failover,
            commands.EndFailover: on_fleet.end_failover,
            commands.SetRollout: on_fleet.rollout,
            **dict.fromkeys(get_args(LoopCommand), on_loops.carry_out),
            commands.SetSpendLimit: on_limits.set,
            commands.RemoveSpendLimit: on_limits.remove,
            commands.SpendGrant: on_limits.grant,
            commands.TurnStart: on_turns.start,
            commands.TurnRenew: on_turns.renew,
            commands.TurnEnd: on_turns.end,
            commands.Score: ScoreCommands(journal, turns).score,
            commands.Report: self._reports.report,
            commands.SetTeams: on_teams.set_teams,
            commands.SignOn: on_teams.sign_on,
        }
        proposals = ProposalCommands(journal, writer, handlers)
        deciding: CommandHandlers = {
            commands.Approve: proposals.approve,
            commands.Reject: proposals.reject,
        }
        self._intake = Intake(
            link,
            subjects,
            journal.tail,
            self.condition,
            self.metrics,
            commands=Gate(journal, writer).before({**handlers, **deciding}),
            queries={
                queries.GetHandle: views.handle,
                queries.ListLoops: views.loops,
                queries.GetVersions: views.versions,
                queries.GetNews: NewsQuery(journal, turns, views).news,
                queries.GetDefinition: views.definition,
                queries.GetCatalog: views.catalog,
                queries.Resolve: views.resolve,
                queries.ResolveTarget: views.resolve_target,
                queries.ListTurns: views.list_turns,
                queries.GetOverride: views.override,
                queries.ListOverrides: views.overrides,
                queries.ListModels: views.models,
                queries.ListIncidents: IncidentQuery(views.health).incidents,
                queries.ListDefinitions: views.definitions,
                queries.GetRollout: views.rollout,
                queries.ListSpendLimits: of_limits.listing,
                queries.GetSpendLimit: of_limits.record,
                queries.GetLog: questions.log,
                queries.ListFleetTurns: questions.fleet_turns,
                queries.GetUsage: questions.usage,
                queries.GetHistory: records.history,
                queries.GetJournal: records.all_records,
                queries.GetTurnJournal: records.turn_records,
                queries.ListTeams: about_teams.teams,
                queries.WhoAmI: about_teams.whoami,
                queries.ListProposals: about_teams.proposals,
                queries.GetProposal: about_teams.proposal,
                queries.GetChoices: ChoicesQuery(journal, ledger).choices,
                queries.GetSummary: SummaryQuery(journal, turns).summary,
                queries.GetStatus: self._roster.status,
            },
        )
        self._broker = Broker(link, subjects, self._intake)
        self._background = (
            usage.run,
            Sweeper(journal, turns, progress, writer, follow_ups).run,
            Timers(journal, turns, writer, follow_ups).run,
            LeaseKeeper(journal, turns).run,
            LimitKeeper(journal, turns, writer, spend, marks).run,
            failovers.run,
            proposals.run,
            Guards(canaries, writer).run,
            ledger.run,
            self._snapshots.run,
            self._roster.keep_uptime,
            turns.storage.run,
            turns.records.directory.run,
        )
        self._add_gauges()

    async def run(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, and then answers all that it has received."""
        await self._snapshots.load()
        async with asyncio.TaskGroup() as group:
            work = [
                self._journal.tail.run(),
                self._turns.tail.run(),
                Shelver(self._journal, self._turns).run(),
                self._work(ready),
                self._guard(),
            ]
            tasks = [group.create_task(job) for job in work]
            roster = group.create_task(self._roster.run(self._broker))
            await stop.wait()
            self.condition.serving = False
            roster.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(BUDGET + 2):
                    if self._link.nats.is_connected:
                        await self._broker.leave_requests()
                    while self._intake.in_flight:
                        self._journal.followers.wake_all()
                        await asyncio.wait(self._intake.in_flight)
            for task in tasks:
                task.cancel()
        log.info("stopped")

    async def _work(self, ready: asyncio.Event) -> None:
        # Twice, since the first wait can be long, and the journal grows meanwhile.
        for tail in (self._journal.tail, self._turns.tail) * 2:
            await tail.caught_up()
        await self._turns.storage.measure()
        self._turns.book.forget(now())
        await self._spend.settled()
        await self._spend.counted((*self._spend.limits.by_name.values(),), wait=None)
        await self._reports.listen()
        await self._broker.take_requests()
        with suppress(TimeoutError):
            await self._link.nats.flush()
        self.condition.serving = True
        log.info("ready", position=self._journal.tail.position)
        ready.set()
        await asyncio.gather(*(run() for run in self._background))

    async def _guard(self) -> None:
        await self._link.closed.wait()
        raise CannotServe(self._link.why_closed)

    def _add_gauges(self) -> None:
        journal, tail, gauge = self._journal, self._journal.tail, self.metrics.gauge
        gauge("projection_lag_records", "Not folded yet", lambda: max(tail.head - tail.position, 0))
        gauge("open_turns", "Turns whose lease has not lapsed", lambda: len(self._turns.book))
        gauge("journal_position", "The last record folded", lambda: tail.position)
        gauge("active_overrides", "Overrides in force", lambda: len(journal.fleet.overrides))
        gauge("corrupt_aggregates", "Stopped by a bad record", lambda: len(journal.corrupt))
        gauge("ready", "1 while /readyz answers 200", lambda: not self.condition.not_ready())
        storage = self._turns.storage
        gauge("journal_full_ratio", "At 1, commands are refused", lambda: storage.journal_fullness)
        gauge("turns_full_ratio", "At 1, turns are stale", lambda: storage.turns_fullness)
        gauge("clock_skew_seconds", "How far our clock is ahead of NATS's", skew)
        gauge("requests_in_flight", "Requests being worked on", lambda: len(self._intake.in_flight))


async def serve(settings: Settings, ready: asyncio.Event, stop: asyncio.Event) -> None:
    """Runs a replica until `stop` is set. Raises CannotServe or Unavailable with what to do."""
    async with Link.open(settings.endpoint) as link, AsyncExitStack() as stack:
        if not settings.accept_old_server and (fault := server_fault(link)):
            raise CannotServe(fault)
        streams = await prepare(
            link,
            settings.subjects,
            settings.stream_replicas,
            settings.turn_retention,
            settings.max_bytes,
        )
        replica = Replica(link, settings.subjects, *streams)
        if settings.http:
            not_ready, registry = replica.condition.not_ready, replica.metrics.registry
            await stack.enter_async_context(serving_health(*settings.http, not_ready, registry))
        try:
            await replica.run(ready, stop)
        except ExceptionGroup as failures:
            why = CannotServe(link.why_closed) if link.closed.is_set() else _first(failures)
            raise why from None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
