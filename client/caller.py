"""Sends commands and queries, with retries. A command ends as applied, refused or unknown."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import timedelta
from time import monotonic
from typing import Any, TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from ..events import limits
from ..events.commands import Command
from ..events.errors import (
    INDEXING,
    JOURNAL_DAMAGED,
    ChangeError,
    LoopsteerError,
    OutcomeUnknown,
    Problem,
    Unavailable,
    error_for,
)
from ..events.queries import Paged, Query
from ..events.record import encode
from ..events.replies import FilteredPage, Page, Reply
from ..events.subjects import DEFAULT_PREFIX, Subjects
from ..events.value import now
from ..transport.link import Link, NoAnswer, NoResponders, NotSent
from ..transport.retry import retry

R = TypeVar("R", bound=Reply)
P = TypeVar("P", bound=Page[Any])
T = TypeVar("T")

FULL_WAIT = limits.SERVICE_TIMEOUT + 1  # seconds, by which the service has answered or given up
_FIRST_WAIT, _LATER_WAIT = 2.0, 4.0  # seconds for the answer to an attempt that will be retried

_AT_ONCE = 32  # commands under way, in `command_each`

UNANSWERED: tuple[type[LoopsteerError], ...] = (Unavailable, OutcomeUnknown)


class _ErrorOnly(msgspec.Struct):
    error: Problem | None = None


_decode_error = msgspec.json.Decoder(_ErrorOnly).decode


class _NoService(Unavailable):
    pass


class Caller:
    def __init__(
        self, link: Link, subjects: Subjects, actor: str, timeout: float, no_service_timeout: float
    ) -> None:
        self.link = link
        self.subjects = subjects
        self.actor = actor
        self.timeout = timeout
        self.reachable = link.nats.is_connected  # as of the last attempt
        self._outages = 0
        self.answered_at = monotonic()
        self._logged = False  # whether this outage is in the log
        self._no_service_timeout = no_service_timeout

    @property
    def gaps(self) -> int:
        """How many outages there have been. If this is unchanged, so is the journal's identity."""
        return self._outages + self.link.losses

    async def command(self, name: str, command: Command, reply: type[R]) -> R:
        """Resends under one command id until the outcome is known or the time is up."""
        command = replace(
            command,
            command_id=command.command_id or uuid4().hex,
            deadline=command.deadline or now() + timedelta(seconds=self.timeout),
        )
        began, in_doubt = monotonic(), False
        failure: LoopsteerError | None = None

        async def attempt() -> R:
            return await self.attempt(name, command, reply, self._attempt_timeout(in_doubt))

        def give_up(error: LoopsteerError) -> bool:
            nonlocal failure, in_doubt
            failure = error
            in_doubt = in_doubt or (isinstance(error, OutcomeUnknown) and not command.dry_run)
            return self._out_of_time(began, error, in_doubt)

        try:
            return await retry(attempt, UNANSWERED, give_up)
        except LoopsteerError as error:
            # `context_done` only says that the deadline passed, so report the earlier failure.
            if error is not failure and not (failure and error.kind == "context_done"):
                if not in_doubt or _rules_out_earlier_attempts(error, command):
                    raise
                # This attempt was refused, but an earlier unanswered one may still be stored.
                why = f"a resend was refused ({error.kind}), but an earlier attempt may yet land"
                failure = OutcomeUnknown("outcome_unknown", why)
        assert failure is not None
        if not in_doubt:
            raise _unavailable(failure)
        unknown = OutcomeUnknown(
            "outcome_unknown",
            f"{command.verb} {name} may or may not be applied: {failure}. "
            f"Resend it with the command id {command.command_id} to find out",
        )
        unknown.command_id = command.command_id
        raise unknown

    async def command_each(self, commands: Mapping[str, Command]) -> dict[str, LoopsteerError]:
        """Sends many commands, a few at a time. Returns the errors, by name."""
        failed, queue = dict[str, LoopsteerError](), iter(commands.items())

        async def work() -> None:
            unreachable = None
            for name, command in queue:
                try:
                    if unreachable:
                        raise unreachable  # rather than wait out a timeout for each of the rest
                    await self.command(name, command, Reply)
                except LoopsteerError as error:
                    failed[name] = error
                    unreachable = error if isinstance(error, Unavailable) else None

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        return failed

    async def attempt(
        self, name: str, command: Command, reply: type[R], wait: float = FULL_WAIT
    ) -> R:
        """Sends a command once, and waits up to `wait` seconds for its answer."""
        subject = self.subjects.command(command.verb, name, self.actor)
        body = _body(command, command.size_limit)
        return await self._ask(subject, body, command.verb, reply, wait, trace_context())

    async def query(
        self, query: Query, reply: type[R], name: str | None = None, held: float = 0.0
    ) -> R:
        """Retries a query until it is answered. The service may hold it for `held` seconds."""
        subject, body = self.subjects.query(query.what, name), _body(query, limits.REQUEST)
        began = monotonic()

        async def attempt() -> R:
            wait = held + self._attempt_timeout(monotonic() - began >= _FIRST_WAIT)
            return await self._ask(subject, body, query.what, reply, wait)

        try:
            return await retry(attempt, UNANSWERED, lambda error: self._out_of_time(began, error))
        except UNANSWERED as error:
            raise _unavailable(error) from None

    async def pages(
        self, query: Paged, reply: type[P], name: str | None = None
    ) -> AsyncIterator[P]:
        yield (page := await self.query(query, reply, name))
        while page.next is not None:
            yield (page := await self.query(replace(query, after=page.next), reply, name))

    async def items(
        self, query: Paged, reply: type[P], of: Callable[[P], Iterable[T]], name: str | None = None
    ) -> AsyncIterator[T]:
        """Yields what `of` takes from each page. Logs any warning about the query's filters."""
        async for page in self.pages(query, reply, name):
            for warning in page.warnings if isinstance(page, FilteredPage) else ():
                self.link.log.warning("%s", warning)
            for item in of(page):
                yield item

    def _attempt_timeout(self, after_silence: bool) -> float:
        return min(_LATER_WAIT if after_silence else _FIRST_WAIT, self.timeout)

    async def _ask(
        self,
        subject: str,
        body: bytes,
        verb: str,
        reply: type[R],
        wait: float,
        headers: dict[str, str] | None = None,
    ) -> R:
        asked_at = monotonic()
        try:
            answer = await self.link.request(subject, body, wait, headers)
        except (NotSent, NoAnswer) as failure:
            error = self._explained(failure)
            # If another request has been answered since, this is overload and no outage.
            if isinstance(failure, NotSent) or self.answered_at < asked_at:
                self._note_unreachable(error.message)
            await self.link.failed(asked_at)
            raise error from None
        self.link.worked()
        problem = None if answer.startswith(b'{"ok":true') else _decode_error(answer).error
        if problem and problem.kind in ("unavailable", "outcome_unknown"):
            self._note_unreachable(problem.message)
        else:
            self._note_reachable()
        if problem:
            raise error_for(problem, verb)
        return msgspec.json.decode(answer, type=reply)

    def _note_unreachable(self, why: str) -> None:
        self._outages += self.reachable
        self.reachable = False
        lasting = monotonic() - self.answered_at > _FIRST_WAIT
        # A lost connection is not logged here, since the link has logged it.
        if lasting and not self._logged and self.link.nats.is_connected:
            self._logged = True
            self.link.log.warning("out of touch with loopsteer, so Handles may be old: %s", why)

    def _note_reachable(self) -> None:
        if self._logged:
            self.link.log.warning("back in touch with loopsteer")
        self.reachable, self._logged, self.answered_at = True, False, monotonic()

    def _explained(self, failure: Exception) -> Unavailable | OutcomeUnknown:
        address = self.link.endpoint.address
        if isinstance(failure, NoAnswer):
            return OutcomeUnknown("outcome_unknown", "loopsteer did not answer in time")
        if isinstance(failure, NoResponders):
            prefix = self.subjects.prefix
            option = "" if prefix == DEFAULT_PREFIX else f" --prefix {prefix}"
            return _NoService(
                "unavailable",
                f"no loopsteer service listens under the prefix {prefix} at {address}; "
                f"run `loopsteer serve{option}`",
            )
        if self.link.closed.is_set():
            return Unavailable("unavailable", self.link.why_closed)
        return Unavailable("unavailable", f"the connection to NATS at {address} is lost")

    def _out_of_time(self, began: float, error: LoopsteerError, in_doubt: bool = False) -> bool:
        if error.cause == JOURNAL_DAMAGED:
            return True
        if error.cause == INDEXING:  # the service is still building its index
            return self.link.closed.is_set()
        no_service = isinstance(error, _NoService) and not in_doubt
        limit = self._no_service_timeout if no_service else self.timeout
        return monotonic() - began >= limit or self.link.closed.is_set()


def _unavailable(failure: LoopsteerError) -> Unavailable:
    if failure.kind == "overloaded":
        return Unavailable("overloaded", failure.message)
    return Unavailable("unavailable", failure.message, cause=failure.cause)


def _rules_out_earlier_attempts(refusal: LoopsteerError, command: Command) -> bool:
    """Whether the loop is past `if_version` without this command, so no attempt can be stored."""
    if refusal.kind != "version_conflict" or command.if_version is None:
        return False
    return refusal.version is not None and refusal.version > command.if_version


def _body(request: Command | Query, limit: int) -> bytes:
    try:
        body = encode(request)
    except (TypeError, UnicodeEncodeError) as error:
        raise ChangeError(
            "bad_request", f"the request cannot be written as JSON: {error}"
        ) from None
    limits.check_size("the request", len(body), limit)
    return body


def trace_context() -> dict[str, str] | None:
    """The headers for the current OpenTelemetry span, if the program has one."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers or None
