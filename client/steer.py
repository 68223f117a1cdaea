"""`Steer`, the client that `connect` gives. Its base classes each add one area of methods."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, SupportsFloat, TypedDict, Unpack, overload

from ..events import commands, queries, replies
from ..events.catalog import CatalogEntry, Runtime, RuntimeChoice
from ..events.definition import Definition
from ..events.errors import ChangeError, LoopsteerError
from ..events.loop import Handle
from ..events.parsing import convert
from ..events.record import encode
from ..events.subjects import loop_for
from ..events.turn import TurnReport
from ..events.value import EMPTY
from ..transport.link import NoAnswer, NotSent
from .audit import Audit
from .caller import Caller
from .controller import Controller, Options
from .held_loops import HeldLoops
from .live_handle import LiveHandle
from .questions import Questions
from .records.feeds import Feeds
from .spend_limits import SpendLimits
from .sweeps import RolloutOptions, Sweeps
from .teams import Teamwork
from .turns.keeper import TurnKeeper
from .turns.outbox import UnrecordedTurn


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


class Steer(Sweeps, SpendLimits, Teamwork, Questions, Audit):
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
        """Stores a definition as its next revision, if it has changed.

        With a `percent`, a `selector` or `redefine`, the revision is rolled out at once. What a
        rollback took back is refused as `rolled_back`, unless you say `again`.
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
        """Starts a loop, and returns its Controller. Call it at every boot: it resets nothing.

        `restart` begins a stopped loop afresh. In place of an id, give any text as its `key`. Such
        a loop rests when it is idle.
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
        """Returns an agent's runtime. `harness`, `source`, `alias` and `effort` are optional."""
        query = convert(choice | {"agent": agent}, queries.Resolve)
        return (await self.query(query, replies.RuntimeReply, catalog)).runtime

    async def resolve_target(
        self, catalog: str, agent: str, *, effort: str, **choice: str | None
    ) -> Runtime:
        """Finds a runtime by its `target_alias`. It also takes a `harness` and a `source`."""
        query = convert(choice | {"agent": agent, "effort": effort}, queries.ResolveTarget)
        return (await self.query(query, replies.RuntimeReply, catalog)).runtime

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


def _id_of(loop: str | None, key: str | None) -> str:
    if (loop is None) == (key is None):
        raise ChangeError("bad_request", "give either a loop's id or its key", field="key")
    return loop_for(key or "") if loop is None else loop
