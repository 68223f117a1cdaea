"""One replica of the service: the one place where everything is wired together."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from ..client.endpoint import Endpoint
from ..client.link import Link
from ..events import commands, queries
from ..events.subjects import Subjects
from .broker import Broker
from .chores import Chores
from .clock import now, skew
from .condition import Condition
from .fleet_commands import FleetCommands
from .health import serve_health
from .intake import BUDGET, Intake
from .journal import Journal
from .loop_commands import LoopCommands
from .metrics import Metrics
from .record_queries import RecordQueries
from .roster import Roster
from .setup import CannotServe, prepare, server_fault
from .steward import Steward
from .storage import Storage
from .stream import Stream
from .survey import Surveyor
from .sweeper import Sweeper
from .turn_commands import TurnCommands
from .turn_log import TurnLog
from .view_queries import ViewQueries
from .writer import Writer

log = logging.getLogger("loopsteer")


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint
    subjects: Subjects
    stream_replicas: int = 1
    turn_retention: float | None = None  # seconds; 0 is for good, and None leaves it as it is
    max_bytes: int | None = None  # for both streams together; None leaves it as it is
    http: tuple[str, int] | None = None
    accept_old_server: bool = False  # for `dev`, whose one node is safe on 2.9


class Replica:
    def __init__(
        self, link: Link, subjects: Subjects, journal_stream: Stream, turns_stream: Stream
    ) -> None:
        self.metrics = Metrics()
        self._link = link
        self._journal = journal = Journal(journal_stream, subjects)
        self._turns = turns = TurnLog(turns_stream, subjects, Storage(journal_stream, turns_stream))
        self.condition = Condition(link, journal, turns)
        self._roster = Roster(link, subjects, self.condition)
        writer, steward = Writer(journal, self.metrics), Steward(journal, turns)
        surveyor = Surveyor(journal, turns, steward)
        self._sweeper = Sweeper(journal, turns, writer, steward)
        self._chores = Chores(journal, turns, writer, steward, self._sweeper)
        on_loops = LoopCommands(journal, turns, writer, steward)
        on_turns = TurnCommands(journal, turns, writer, steward)
        on_fleet = FleetCommands(journal, writer, self._sweeper, surveyor)
        views, records = ViewQueries(journal, turns, surveyor), RecordQueries(journal, turns)
        self._intake = Intake(
            link,
            subjects,
            journal.follower,
            self.condition,
            self.metrics,
            commands={
                commands.Define: on_fleet.define,
                commands.PublishCatalog: on_fleet.publish_catalog,
                commands.SetOverride: on_fleet.override,
                commands.Revert: on_fleet.revert,
                commands.Start: on_loops.carry_out,
                commands.Restart: on_loops.carry_out,
                commands.SetMode: on_loops.carry_out,
                commands.Change: on_loops.carry_out,
                commands.Redefine: on_loops.carry_out,
                commands.Stop: on_loops.carry_out,
                commands.Interrupt: on_loops.carry_out,
                commands.TurnStart: on_turns.start,
                commands.TurnRenew: on_turns.renew,
                commands.TurnEnd: on_turns.end,
            },
            queries={
                queries.GetHandle: views.handle,
                queries.ListLoops: views.loops,
                queries.GetVersions: views.versions,
                queries.GetDefinition: views.definition,
                queries.GetCatalog: views.catalog,
                queries.Resolve: views.resolve,
                queries.ResolveTarget: views.resolve_target,
                queries.ListTurns: views.turns,
                queries.GetOverride: views.override,
                queries.ListOverrides: views.overrides,
                queries.GetHistory: records.history,
                queries.GetJournal: records.journal,
                queries.GetTurnJournal: records.turn_journal,
                queries.GetStatus: self._roster.status,
            },
        )
        self._broker = Broker(link, subjects, self._intake.accept)
        self._add_gauges()

    async def run(self, ready: asyncio.Event, stop: asyncio.Event) -> None:
        """Serves until `stop` is set, and then answers all that it has received."""
        async with asyncio.TaskGroup() as group:
            work = [
                self._journal.follower.run(),
                self._turns.follower.run(),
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
                        await asyncio.wait(self._intake.in_flight)
            for task in tasks:
                task.cancel()
        log.info("stopped")

    async def _work(self, ready: asyncio.Event) -> None:
        # Twice, since the first wait can be long, and the journal grows meanwhile.
        for follower in (self._journal.follower, self._turns.follower) * 2:
            await follower.caught_up()
        await self._turns.storage.measure()
        await self._broker.take_requests()
        with suppress(TimeoutError):
            await self._link.nats.flush()
        self.condition.serving = True
        log.info("ready", extra={"fields": {"position": self._journal.follower.position}})
        ready.set()
        await asyncio.gather(self._sweeper.run(), self._chores.run(), self._turns.storage.run())

    async def _guard(self) -> None:
        await self._link.closed.wait()
        raise CannotServe(self._link.why_closed)

    def _add_gauges(self) -> None:
        journal, follower, gauge = self._journal, self._journal.follower, self.metrics.gauge
        gauge(
            "projection_lag_records",
            "Records in the journal that this replica has not folded yet",
            lambda: max(follower.head - follower.position, 0),
        )
        gauge(
            "open_turns",
            "Turns whose lease has not lapsed",
            lambda: sum(len(turns) for _, turns in self._turns.book.all_open(now())),
        )
        gauge("journal_position", "The last record folded", lambda: follower.position)
        gauge("active_overrides", "Overrides in force", lambda: len(journal.fleet.overrides))
        gauge(
            "corrupt_aggregates", "Aggregates stopped by a bad record", lambda: len(journal.corrupt)
        )
        gauge("ready", "1 while /readyz answers 200", lambda: not self.condition.not_ready())
        storage = self._turns.storage
        gauge("journal_full_ratio", "At 1, commands are refused", lambda: storage.journal_fullness)
        gauge("turns_full_ratio", "At 1, turns are stale", lambda: storage.turns_fullness)
        gauge("clock_skew_seconds", "How far our clock is ahead of NATS's", skew)
        gauge("requests_in_flight", "Requests being worked on", lambda: len(self._intake.in_flight))


async def serve(settings: Settings, ready: asyncio.Event, stop: asyncio.Event) -> None:
    """Runs a replica until `stop` is set. Raises CannotServe or Unavailable with what to do."""
    async with AsyncExitStack() as stack:
        link = await stack.enter_async_context(Link.open(settings.endpoint))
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
            stack.callback(
                (
                    await serve_health(*settings.http, replica.condition.not_ready, replica.metrics)
                ).close
            )
        try:
            await replica.run(ready, stop)
        except ExceptionGroup as failures:
            if link.closed.is_set():
                raise CannotServe(link.why_closed) from None
            if fatal := failures.subgroup(CannotServe):
                raise _first(fatal) from None
            raise


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
