"""Validates each request, runs its handler and sends the reply. Sheds load when overloaded."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Any, TypeVar

from nats.aio.msg import Msg

from ...events import limits
from ...events.commands import COMMANDS, Report, SpendGrant, TurnEnd, TurnRenew, TurnStart
from ...events.errors import ChangeError, Problem, quoted
from ...events.parsing import parse
from ...events.queries import QUERIES, GetJournal, GetNews, GetStatus, GetVersions, Query
from ...events.record import encode
from ...events.replies import Refused, Reply
from ...events.subjects import Subjects, check_actor, check_name
from ...events.team import AUTH
from ...transport.link import Link
from ...transport.timeouts import Timeouts
from ..jetstream.stream import StoreFailed
from ..jetstream.tail import Tail
from ..telemetry.logs import log
from ..telemetry.metrics import Metrics
from ..writing.command_context import CommandContext, CommandHandlers
from .condition import Condition

T = TypeVar("T")

MOST_IN_FLIGHT, MOST_BYTES = 4096, 32 * limits.MESSAGE
_RESERVE = 1.5  # requests that are never shed may exceed those limits this much, and then queue
_BURST = 512  # requests read without yielding. With fewer, interrupted turns' ends would pile up.
_BUSY = Problem(kind="overloaded", message="the service is busy; try again shortly")
_INTERNAL_ERROR = Problem(kind="unavailable", message="the service failed; see its log")
BUDGET = limits.SERVICE_TIMEOUT

QueryHandlers = Mapping[type[Query], Callable[[str, Any], Awaitable[Reply]]]


@dataclass(slots=True)
class _Request:
    message: Msg
    sort: str  # cmd or query
    verb: str
    name: str | None
    rest: str | None  # a command's actor
    began: float
    context: CommandContext | None = None
    task: asyncio.Task[None] = field(init=False)

    @property
    def known_verb(self) -> str:
        known = COMMANDS if self.sort == "cmd" else QUERIES
        return self.verb if self.verb in known else "unknown"


@dataclass
class Intake:
    link: Link
    subjects: Subjects
    tail: Tail
    condition: Condition
    metrics: Metrics
    commands: CommandHandlers
    queries: QueryHandlers

    def __post_init__(self) -> None:
        self.in_flight: set[asyncio.Task[None]] = set()
        self._timeouts = Timeouts[asyncio.Task[None]](asyncio.Task.cancel)
        self._bytes = 0
        self._accepted = count(1)
        self._shed, self._shed_logged_at = 0, float("-inf")

    async def shed(self, message: Msg, queued: int) -> bool:
        """Refuses the request and returns True, if we are overloaded with `queued` more waiting."""
        if next(self._accepted) % _BURST == 0:
            await asyncio.sleep(0)  # yield, or a flood would starve the accepted requests
        busy = self._is_past(1) or len(self.in_flight) + queued >= MOST_IN_FLIGHT
        if not busy or _must_not_be_shed(request := _request_of(message)):
            return False
        self._shed += 1
        self.metrics.shed(request.sort, request.known_verb)
        if request.began - self._shed_logged_at > 1:
            log.info("refused", kind="overloaded", requests=self._shed, verb=request.known_verb)
            self._shed, self._shed_logged_at = 0, request.began
        if self.subjects.may_reply_to(message.reply):
            self.link.publish(message.reply, encode(Refused(error=_BUSY)))
        return True

    async def accept(self, messages: list[Msg]) -> None:
        for message in messages:
            request = _request_of(message)
            if message.reply and not self.subjects.may_reply_to(message.reply):
                problem = Problem(kind="bad_request", message="the reply subject is not an inbox")
                self._log_failure(request, problem)
                continue
            while self._is_past(_RESERVE):
                await asyncio.wait([next(iter(self.in_flight))], timeout=0.01)
            self._bytes += len(message.data)
            request.task = asyncio.create_task(self._serve(request))
            self.in_flight.add(request.task)

    def _is_past(self, share: float) -> bool:
        return len(self.in_flight) >= MOST_IN_FLIGHT * share or self._bytes >= MOST_BYTES * share

    async def _serve(self, request: _Request) -> None:
        self._timeouts.start(request.task, BUDGET)
        try:
            reply = await (self._command if request.sort == "cmd" else self._query)(request)
        except ChangeError as refusal:
            reply = _failed(request, refusal.problem)
        except (asyncio.CancelledError, TimeoutError) as error:
            if self._timeouts.stop(request.task) and isinstance(error, asyncio.CancelledError):
                raise
            message = "the journal did not answer in time; check NATS with `loopsteer doctor`"
            late = self.condition.obstacle or Problem(kind="unavailable", message=message)
            reply = _failed(request, late)
        except StoreFailed as failure:
            reply = _failed(request, Problem(kind="unavailable", message=str(failure)))
        except Exception:
            log.exception("a request failed")
            reply = _failed(request, _INTERNAL_ERROR)
        finally:
            self._timeouts.stop(request.task)
            self.in_flight.remove(request.task)
            self._bytes -= len(request.message.data)
        self._answer(request, reply)

    async def _command(self, request: _Request) -> Reply:
        message, shape = request.message, _known(COMMANDS, request.verb, "verb")
        if request.name is None or request.rest is None:
            why = "a command's subject ends in .<verb>.<name>.<actor>"
            raise ChangeError("bad_request", why, field="actor" if request.name else "name")
        name = check_name(request.name)
        actor = AUTH if request.rest == AUTH else check_actor(request.rest)
        limits.check_size("the body", len(message.data), shape.size_limit)
        command = parse(message.data, shape)
        request.context = CommandContext.of(command, actor, message.headers)
        self._require_fit()
        return await self.commands[shape](name, command, request.context)

    async def _query(self, request: _Request) -> Reply:
        body, shape = request.message.data, _known(QUERIES, request.verb, "query")
        if bool(shape.about) != (request.name is not None):
            why = f"the query {shape.what} takes {'a' if shape.about else 'no'} name in its subject"
            raise ChangeError("bad_request", why, field="name")
        name = check_name(request.message.subject.split(".", 3)[3]) if shape.about else ""
        limits.check_size("the body", len(body), limits.REQUEST)
        query = parse(body or b"{}", shape)
        salvaging = (
            isinstance(query, GetJournal) and query.salvage and self.condition.lasting_obstacle
        )
        if not (salvaging or shape is GetStatus):
            self._require_fit()
            if shape is not GetNews:  # it waits for the view by itself
                await self.tail.caught_up(isinstance(query, GetVersions) and query.can_wait)
        return await self.queries[shape](name, query)

    def _require_fit(self) -> None:
        if obstacle := self.condition.obstacle:
            raise ChangeError.of(obstacle)

    def _answer(self, request: _Request, reply: Reply) -> None:
        if isinstance(reply, Refused):
            self._log_failure(request, reply.error)
        else:
            changed = getattr(reply, "changed", None)
            outcome = "ok" if changed is None else "applied" if changed else "unchanged"
            dry_run = request.context and request.context.dry_run
            self._count(request, "dry_run" if dry_run else outcome)
        if request.message.reply:
            body = encode(reply)
            if len(body) > limits.MESSAGE:
                too_large = Problem(kind="too_large", message="the reply would not fit one message")
                body = encode(_failed(request, too_large))
            self.link.publish(request.message.reply, body)

    def _log_failure(self, request: _Request, problem: Problem) -> None:
        self._count(request, problem.kind)
        log.info(
            "outcome unknown" if problem.kind == "outcome_unknown" else "refused",
            type=request.sort,
            verb=request.verb[:128],
            name=request.name and request.name[:128],
            actor=request.rest[:128] if request.rest and request.sort == "cmd" else None,
            command_id=request.context and request.context.command_id,
            kind=problem.kind,
            detail=problem.message,
        )

    def _count(self, request: _Request, outcome: str) -> None:
        seconds = monotonic() - request.began
        self.metrics.answered(request.sort, request.known_verb, outcome, seconds)


def _request_of(message: Msg) -> _Request:
    _, sort, verb, name, rest, *_ = *message.subject.split(".", 4), None, None
    return _Request(message, sort or "", verb or "", name, rest, monotonic())


def _must_not_be_shed(request: _Request) -> bool:
    """True if dropping it would let a lease expire, a turn go unrecorded or news come late."""
    if request.verb == TurnStart.verb:
        return b'"lease_id"' in request.message.data or b'"stale"' in request.message.data
    return request.verb in (
        TurnRenew.verb,
        TurnEnd.verb,
        Report.verb,
        SpendGrant.verb,
        GetNews.what,
    )


def _known(shapes: Mapping[str, T], verb: str, what: str) -> T:
    if verb not in shapes:
        message = f"{quoted(verb)} is no {what}; use one of {', '.join(shapes)}"
        raise ChangeError("bad_request", message, field="verb", allowed=[*shapes])
    return shapes[verb]


def _failed(request: _Request, problem: Problem) -> Refused:
    """Returns the error reply: `outcome_unknown` if an append was sent and may be stored."""
    if request.context and request.context.in_doubt:
        message = (
            f"the command may be applied ({problem.message}); resend it with the same command_id"
        )
        return Refused(error=Problem(kind="outcome_unknown", message=message))
    return Refused(error=problem)
