"""The client: `connect`, and what it gives."""

import asyncio
import getpass
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat, TypedDict, Unpack, overload

from ..events import commands, limits, queries, replies
from ..events.catalog import CatalogEntry, Runtime, RuntimeChoice
from ..events.definition import Definition
from ..events.diversion import Diversion
from ..events.errors import ChangeError, LoopsteerError
from ..events.loop import Basis, Handle
from ..events.override import FailoverSet, Terms
from ..events.parsing import convert
from ..events.record import TYPES, Record, decode_record, encode
from ..events.spend_limit import KIND, SpendTerms
from ..events.subjects import DEFAULT_PREFIX, Subjects, check_actor, loop_for
from ..events.turn import TurnReport
from ..events.value import EMPTY, recast
from ..projections.explanation import Decision, Explanation
from ..transport.endpoint import ConnectionOptions, Endpoint
from ..transport.link import Link, NoAnswer, NotSent
from .caller import Caller
from .controller import Controller, Options
from .held_loops import HeldLoops
from .live_handle import LiveHandle
from .questions import Questions
from .records import reading
from .records.cache import Cache
from .records.feeds import Feeds
from .records.reading import Entry
from .records.watch import follow
from .spend_limits import SpendLimits
from .sweeps import RolloutOptions, Sweeps
from .teams import Teamwork
from .turns.keeper import TurnKeeper
from .turns.outbox import UnrecordedTurn

_FLUSH = 5.0  # seconds that closing waits for turns to be recorded


@asynccontextmanager
async def connect(
    server: str | Endpoint | None = None,
    *,
    actor: str | None = None,
    prefix: str = DEFAULT_PREFIX,
    timeout: float = 15.0,
    no_service_timeout: float | None = None,
    max_stale: float = 300.0,
    cache: str | Path | None = None,
    host: str | None = None,
    **options: Unpack[ConnectionOptions],
) -> AsyncIterator["Steer"]:
    """Connects to `server`, else NATS_URL, else the selected context of `nats`, else localhost.

    An Endpoint is used as it is, with nothing from the environment or from `options`.

    Raises Unavailable if NATS is not there, unless it has a `cache`: a folder in which it keeps its
    loops and unrecorded turns, so that a new process can go on in an outage.

    `actor` is who the journal names: by default the NATS user, else the login name. A call retries
    for `timeout` seconds, which outlasts a cluster's election, or for `no_service_timeout` while no
    service is listening at all. In an outage, turns start from a Handle up to `max_stale` s old.

    `host` names this machine or pod, by default its host name. One host's faults move no fleet.
    """
    endpoint = server if isinstance(server, Endpoint) else Endpoint.find(server, **options)
    subjects = Subjects(prefix)
    actor = check_actor(actor if actor is not None else endpoint.login or _login_name())
    limits.check_text("host", host, limits.WORD)
    host = host or socket.gethostname()[: limits.WORD]
    no_service_timeout = timeout if no_service_timeout is None else no_service_timeout

    @asynccontextmanager
    async def calling(**how: bool) -> AsyncIterator[Caller]:
        async with Link.open(endpoint, actor, **how) as link:
            yield Caller(link, subjects, actor, timeout, no_service_timeout)

    async with AsyncExitStack() as stack:
        kept = stack.enter_context(closing(Cache(cache, prefix, actor))) if cache else None
        caller = await stack.enter_async_context(calling(keep_trying=kept is not None))
        feeds = Feeds(caller, kept)
        turns = TurnKeeper(caller, feeds, max_stale, partial(calling, quiet=True), kept, host)
        held = HeldLoops(caller, feeds, turns.outbox, kept)
        parts = feeds, held, turns.reporter, turns.limiter, turns.spending
        tasks = [asyncio.create_task(_keep_running(part.run, caller.link)) for part in parts]
        try:
            yield Steer(caller, feeds, turns, held)
        finally:
            for task in tasks:
                task.cancel()
            held.close()
            await turns.close(min(timeout, _FLUSH))
    await asyncio.wait(tasks)


async def _keep_running(run: Callable[[], Awaitable[None]], link: Link) -> None:
    """Restarts a background task that fails. Nobody awaits it, so its error would go unseen."""
    while not link.closed.is_set():
        try:
            await run()
            return
        except Exception:
            logging.getLogger("loopsteer").exception("a background task failed, and is restarted")
            await asyncio.sleep(1)


class LoopFilters(TypedDict, total=False):
    labels: Mapping[str, str]
    selector: str | None
    definition: str | None
    mode: str | None
    model: str | None
    status: queries.LoopStatus | None


class Stops(NamedTuple):
    stopped: list[str]  # or stopping, until their open turns end
    failed: dict[str, LoopsteerError]


class Steer(Sweeps, SpendLimits, Teamwork, Questions):
    """A call raises ChangeError if refused, and a command OutcomeUnknown if nobody can tell."""

    def __init__(self, caller: Caller, feeds: Feeds, turns: TurnKeeper, held: HeldLoops) -> None:
        self._caller = caller
        self._feeds = feeds
        self._turns = turns
        self._held = held
        self.command = caller.command  # any command or query Struct, for what has no method here
        self.command_each = caller.command_each
        self.query = caller.query
        self.pages = caller.pages

    @property
    def reachable(self) -> bool:
        """Whether the service answered the last request."""
        return self._caller.reachable

    async def ping(self) -> bool:
        """Whether the service answers now. Asks once, and waits at most 4 s."""
        caller, question = self._caller, queries.GetVersions(loops=())
        with suppress(NotSent, NoAnswer, ChangeError):
            subject = caller.subjects.query(question.what, None)
            return b'"ok":true' in await caller.link.request(subject, encode(question), 4)
        return False

    @property
    def authenticated(self) -> bool:
        """Whether we are connected, to a NATS that has checked who we are."""
        nats = self._caller.link.nats
        return nats.is_connected and nats.server_requires("auth")

    @property
    def unrecorded(self) -> Sequence[UnrecordedTurn]:
        """The turns that the service refused to record, or that were still waiting at closing."""
        return tuple(self._turns.outbox.unrecorded)

    async def define(
        self, definition: Definition | Mapping[str, Any], **options: Unpack[RolloutOptions]
    ) -> replies.DefinitionDone:
        """With a `percent`, a `selector` or `redefine`, a new revision is rolled out at once.

        What a rollback took back is refused as `rolled_back`, unless you say `again`.
        """
        if isinstance(definition, Mapping):
            definition = convert(dict(definition), Definition, "definition")
        command = commands.Define(definition=definition, **options)
        return await self.command(definition.name, command, replies.DefinitionDone)

    async def publish_catalog(
        self, name: str, entries: Sequence[CatalogEntry], **options: Unpack[Options]
    ) -> replies.CatalogDone:
        return await self.command(
            name, commands.PublishCatalog(entries=entries, **options), replies.CatalogDone
        )

    async def start(
        self,
        loop: str | None = None,
        *,
        key: str | None = None,
        definition: str,
        revision: int | None = None,
        labels: Mapping[str, str] = EMPTY,
        mode: str | None = None,
        runtime: RuntimeChoice | Mapping[str, str] | None = None,
        restart: bool = False,
        reason: str | None = None,
        command_id: str | None = None,
    ) -> Controller:
        """Never resets a running loop, so call it at every boot. `restart` is for a stopped one.

        In place of an id, give any text as its `key`. Such a loop rests when it is idle.
        """
        loop = _id_of(loop, key)
        if isinstance(runtime, Mapping):
            runtime = convert(dict(runtime), RuntimeChoice, "runtime")
        command = (commands.Restart if restart else commands.Start)(
            definition=definition,
            revision=revision,
            labels=labels,
            mode=mode,
            runtime=runtime,
            keyed=key is not None,
            reason=reason,
            command_id=command_id,
        )
        feed = await self._held.start(loop, command)
        self._turns.lease.hold(loop)
        self._turns.limiter.hold(feed.handle)
        return Controller(feed, self._caller, self._turns)

    async def controller(self, loop: str | None = None, *, key: str | None = None) -> Controller:
        return Controller(await self._held.open(_id_of(loop, key)), self._caller, self._turns)

    @overload
    async def handle(self, loop: str) -> LiveHandle: ...
    @overload
    async def handle(self, loop: str, *, at_version: int) -> Handle: ...
    @overload
    async def handle(self, loop: str, *, at_time: datetime) -> Handle: ...
    async def handle(
        self, loop: str, *, at_version: int | None = None, at_time: datetime | None = None
    ) -> LiveHandle | Handle:
        """The live view of a loop; or its Handle as it was at a version or a time."""
        if at_version is None and at_time is None:
            return LiveHandle(await self._feeds.open(loop))
        query = queries.GetHandle(at_version=at_version, at_time=at_time)
        return (await self.query(query, replies.HandleReply, loop)).handle

    async def loops(self, **filters: Unpack[LoopFilters]) -> AsyncIterator[Handle]:
        """The Handles that match, by id. At the end, raises `journal_corrupt` if any loop is."""
        corrupt = None
        async for page in self.pages(queries.ListLoops(**filters), replies.LoopsPage):
            corrupt = corrupt or page.corrupt
            for handle in page.handles:
                yield handle
        if corrupt:
            raise ChangeError("journal_corrupt", corrupt[0].message, position=corrupt[0].position)

    async def stop_loops(self, selector: str, **options: Unpack[Options]) -> Stops:
        """Stops every loop that matches, resting ones too, or proposes that for each."""
        loops = [
            h.id async for h in self.loops(selector=selector, status="all") if h.status == "running"
        ]
        if options.get("dry_run"):
            return Stops(loops, {})
        failed = await self.command_each(dict.fromkeys(loops, commands.Stop(**options)))
        return Stops([loop for loop in loops if loop not in failed], failed)

    async def definition(self, name: str, revision: int | None = None) -> replies.DefinitionReply:
        return await self.query(
            queries.GetDefinition(revision=revision), replies.DefinitionReply, name
        )

    async def catalog(self, name: str, revision: int | None = None) -> replies.CatalogReply:
        return await self.query(queries.GetCatalog(revision=revision), replies.CatalogReply, name)

    async def resolve(self, catalog: str, agent: str, **choice: str | None) -> Runtime:
        """Takes a `harness`, a `source`, an `alias` and an `effort`, each with a default."""
        query = convert(choice | {"agent": agent}, queries.Resolve)
        return (await self.query(query, replies.RuntimeReply, catalog)).runtime

    async def resolve_target(
        self, catalog: str, agent: str, *, effort: str, **choice: str | None
    ) -> Runtime:
        """Takes a `harness`, a `source` and a `target_alias`."""
        query = convert(choice | {"agent": agent, "effort": effort}, queries.ResolveTarget)
        return (await self.query(query, replies.RuntimeReply, catalog)).runtime

    async def history(self, loop: str, *, after: int = 0) -> AsyncIterator[Record[Any]]:
        """A loop's records after a version."""
        async for record, _ in reading.history(self._caller, loop, after):
            yield record

    def turns(
        self, loop: str, *, open: bool | None = None, turn: str | None = None
    ) -> AsyncIterator[TurnReport]:
        query = queries.ListTurns(open=open, turn=turn)
        return self._caller.items(query, replies.TurnsPage, lambda page: page.turns, loop)

    async def score(
        self, loop: str, turn: str, name: str, value: float, **options: Unpack[Options]
    ) -> replies.Done:
        """Gives the turn's run a named number, now or days later. The same name replaces it."""
        number = float(value) if isinstance(value, SupportsFloat) else value  # True is 1
        command = commands.Score(turn=turn, scores={name: number}, **options)
        recording = self._turns.outbox.sending(loop, turn)
        try:
            return await self.command(loop, command, replies.Done)
        except ChangeError as refusal:
            if refusal.kind != "unknown_turn" or recording is None:
                raise
        await self._turns.outbox.wait_for(recording)  # the turn is from an outage that just ended
        return await self.command(loop, command, replies.Done)

    async def explain(
        self, loop: str, *, at_version: int | None = None, diverted_by: Diversion | None = None
    ) -> Explanation:
        """Which record set each part of what the loop runs on.

        A version is undiverted, unless you add the `diverted_by` of a turn or a Handle.
        """
        query = queries.GetHandle(at_version=at_version)
        handle = (await self.query(query, replies.HandleReply, loop)).handle
        explanation = Explanation()
        async for record, _ in reading.history(self._caller, loop, 0, explaining=handle.version):
            if isinstance(record.data, Basis):
                definition = await self._feeds.definition(record.data.definition)
            explanation.add(record, definition)
        if by := diverted_by or handle.diverted_by:
            explanation.divert(by, *await self.diversion(by))
        return explanation

    async def diversion(self, by: Diversion) -> tuple[Decision, Terms | SpendTerms]:
        """The record that diverts a Handle or a turn: who made it and why, and its terms."""
        if by.kind == KIND:
            asked = queries.GetSpendLimit(at_version=by.version)
            record = decode_record(
                bytes((await self.query(asked, replies.RecordReply, by.name)).record)
            )
            return recast(record, Decision), record.data
        query = queries.GetOverride(at_version=by.version)
        it = (await self.query(query, replies.OverridePage, by.name)).override
        made = {"actor": it.updated_by, "time": it.updated_at, "type": TYPES[FailoverSet]}
        return recast(it, Decision, **made), it

    def journal(
        self, *, after: int = 0, turns: bool = False, salvage: bool = False
    ) -> AsyncIterator[Entry]:
        """The journal as it is now, or the turn records, with no more than a page in memory.

        A journal that has lost records is refused, unless you `salvage` what is left of it.
        """
        stream = queries.GetTurnJournal if turns else queries.GetJournal
        return reading.journal(self._caller, stream(after=after, salvage=salvage))

    def watch(
        self, *, after: int | None = None, journal_id: str | None = None
    ) -> AsyncIterator[Entry]:
        """Every record after a position, once and in order, through any outage; else from now.

        With the `journal_id` saved beside the position, a restored journal is `journal_replaced`.
        """
        return follow(self._caller, after, journal_id)


def _id_of(loop: str | None, key: str | None) -> str:
    if (loop is None) == (key is None):
        raise ChangeError("bad_request", "give either a loop's id or its key", field="key")
    return loop_for(key or "") if loop is None else loop


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ChangeError(
            "bad_request", "this user has no login name; give an actor", field="actor"
        ) from None
