"""One request to one provider, from sending it to its last byte."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

import httpx2

from ...events.turn import Failure
from ...transport.retry import retry_after
from ..threads import call_on
from ..turns.budget import ToolLimitExceeded, ToolNotAllowed
from ..turns.request import Request
from . import connections
from .answers import MALFORMED, Answer, Json, parsed
from .billing import bill
from .connections import CONNECT_TIMEOUT, NETWORK_ERRORS, HttpClient
from .events import data_of, events_of
from .governed import Governed
from .waiting import CancellableWait, WaitCancelled

_LAST_BYTES = 1.0  # seconds to wait for a stream's end after its last event, to keep the connection
_WORTH_A_RETRY = (408, 409, 429)  # and any 5xx, as the SDKs have it
_LONGEST_RETRY_AFTER = 120.0  # seconds, unless the definition's timeout is longer

_closing: set[asyncio.Task[None]] = set()


@dataclass(eq=False)
class Exchange:
    """Sends a request and reads its answer.

    `open` shows the caller nothing, so until `deliver` the request can still go to another model.
    """

    _block: Governed
    _request: Request
    _body: Json
    answer: Answer
    _on_progress: Callable[[], None]  # may raise, to withhold the answer from the caller
    _on_success: Callable[[], None]
    _hides_usage: bool  # drop the stream's usage event, which the caller did not ask for

    def __post_init__(self) -> None:
        self.failure: Failure | None = None
        self.error: Exception | None = None  # to raise, if the failure has no response to show
        self.response: httpx2.Response | None = None
        self.content = b""
        self._waiting = CancellableWait()
        self._events: AsyncGenerator[list[bytes]] | None = None
        self._arrived: deque[bytes] = deque()  # received, and not yet parsed
        self._unread: deque[bytes] = deque()  # parsed, and not yet given to the caller
        self._silence = 0.0  # seconds for which we have waited since the last token
        self._billed = threading.Lock()  # taken once, and never released
        self._sent = self._delivered = self._settled = self._own_connect_timeout = False

    @property
    def is_stream(self) -> bool:
        return self._events is not None

    @property
    def retry_after(self) -> float | None:
        """The `retry_after` for `Request.failed`. We retry whatever the SDKs would."""
        response = self.response
        if response is None or response.status_code == 200:
            return 0 if self.error or (self.failure and self.failure.is_providers) else None
        advice = response.headers.get("x-should-retry")
        usually = response.status_code in _WORTH_A_RETRY or response.status_code >= 500
        if advice == "false" or not (usually or advice == "true"):
            return None
        seconds = retry_after(response.headers) or 0
        return seconds if seconds <= max(self._request.turn.timeout, _LONGEST_RETRY_AFTER) else None

    async def open(self, outgoing: httpx2.Request, through: HttpClient | None) -> None:
        """Waits for the first token, or the whole answer, or a failure.

        Raises WaitCancelled for a handover, and at the end of the block.
        """
        self._block.at_end(self._on_end)
        self._request.on_handover(partial(call_on, self._waiting.event_loop, self._on_handover))
        self._request.on_stall = self._waiting.time_out
        try:
            await self._waiting.on(self._open(outgoing, through), self._request.turn.timeout)
            if self.is_stream and not self.failure:
                self._request.answering()
            if self._waiting.is_cancelled:
                raise WaitCancelled
        except NETWORK_ERRORS as error:
            self._fail(error)
        except BaseException:
            self._close()
            raise
        if self.failure:
            self._settled = True  # the caller reports the failure, and decides what follows
            self._bill()
            self._close()

    async def deliver(self) -> None:
        self._delivered = True
        if not self.is_stream:
            self._settle(None)
            self._close()
        await self._check()

    async def events(self) -> AsyncIterator[bytes | None]:
        """The stream's events. None asks for a pause, since a tool call counts once it is read."""
        while self._unread or not self._settled:
            if self._unread:
                yield self._unread.popleft()
                continue
            try:
                calls = self.answer.named_calls
                await self._read_on()
                if self.answer.named_calls > calls:
                    yield None
                await self._check()
            except BaseException:
                self._close()
                raise
        if self._waiting.is_cancelled:
            self._block.require_open()
        if self.failure and (self.error or self.failure.is_providers):
            raise self.error or httpx2.RemoteProtocolError("the provider ended with an error")

    def close(self) -> None:
        """Ends the exchange, from any thread."""
        if not self._settled:
            call_on(self._waiting.event_loop, self._close)

    def _close(self) -> None:
        self._block.no_longer_at_end(self._on_end)
        if self._delivered and self.answer.finished:
            self._settle(None)
        elif not self._settled:
            self._settled = True
            self._bill()
            self._request.abandoned()
        if self.response and not self.response.is_closed:  # else its connection is back in the pool
            _closing.add(closing := asyncio.create_task(self.response.aclose()))
            closing.add_done_callback(_closing.discard)

    async def _open(self, outgoing: httpx2.Request, through: HttpClient | None) -> None:
        self._own_connect_timeout = outgoing.extensions["timeout"]["connect"] < CONNECT_TIMEOUT
        outgoing.extensions["on_connected"] = self._on_connected
        response = self.response = await connections.send(outgoing, through)
        kind = response.headers.get("content-type", "").lower()
        if response.status_code == 200 and kind.startswith("text/event-stream"):
            self._events = events_of(response.aiter_bytes())
            while not (self.answer.begun or self.answer.ended or self.failure):
                if not self._arrived:
                    await self._receive()
                self._take_event()
        else:
            self.content = await response.aread()
            self.failure = self.answer.take_response(response.status_code, self.content)

    async def _receive(self) -> None:
        """Waits for more events. If `_arrived` is still empty then, the stream is at its end."""
        assert self._events
        self._arrived += await anext(self._events, [])

    async def _receive_in_time(self) -> None:
        """Waits for events, within the token timeout, which runs only while the caller reads."""
        request = self._request
        request.waiting_since = since = monotonic() - self._silence
        try:
            await self._waiting.on(self._receive(), request.turn.timeout - self._silence)
        finally:
            request.waiting_since, self._silence = None, monotonic() - since

    def _take_event(self) -> None:
        answer, event = self.answer, self._arrived.popleft() if self._arrived else None
        if event is None and not answer.finished:
            raise httpx2.ReadError("the stream ended before the answer did")
        if event is None or (data := data_of(event)) == b"[DONE]":
            answer.take_end()
            self.failure = answer.failure
        elif data:
            try:
                if answer.take_event(said := parsed(data)):
                    self._request.longest_gap = max(self._request.longest_gap, self._silence)
                    self._silence = 0
            except MALFORMED:
                raise httpx2.ReadError("the stream held a broken event") from None
            self.failure = answer.failure
            if self._hides_usage and said.get("usage") and not said.get("choices"):
                return
        self._unread += filter(None, [event])

    async def _read_on(self) -> None:
        try:
            if not self.answer.ended:
                if not self._arrived:
                    await self._receive_in_time()
                self._take_event()
        except WaitCancelled:
            self._block.require_open()
            raise
        except NETWORK_ERRORS as error:
            self._block.require_open()  # the block's end may have caused this
            if self.answer.finished:
                self.answer.ended = True
            else:
                self._fail(error)
        if self.failure or self.answer.ended:
            self._settle(self.failure)
            await self._read_last_bytes()
            self._close()

    async def _read_last_bytes(self) -> None:
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(_LAST_BYTES):
                if self._events and not self.failure:
                    async for _ in self._events:
                        pass

    async def _check(self) -> None:
        """Counts the answer's tool calls so far, and withholds the answer if one is refused."""
        try:
            self._on_progress()
        except (ToolLimitExceeded, ToolNotAllowed):
            while not self._settled:  # read on, since the usage comes only at the end
                await self._read_on()
            self._unread.clear()
            self._block.require_open()
            raise

    def _settle(self, failure: Failure | None) -> None:
        if self._settled:
            return
        self._settled = True
        self._bill()
        if failure:
            self._request.turn.fails_quietly = not failure.is_providers and not self.error
            self._request.failed(failure)
        else:
            self._on_success()
            self._request.succeeded()

    def _bill(self) -> None:
        """Charges the request once, from any thread. Providers bill abandoned requests too."""
        if self.response is None:
            is_free = not self._sent or self.failure == Failure("connection")
        else:
            is_free = not self.response.is_success
        if not is_free and self._billed.acquire(blocking=False):
            bill(self._request, self._body, self.answer, self._delivered)

    def _fail(self, error: Exception) -> None:
        """Classifies a network error. Our token timeout blames the model; the caller's do not."""
        if isinstance(error, TimeoutError):
            self.error, self.failure = httpx2.ReadTimeout("no token came"), Failure("timeout")
        elif isinstance(error, httpx2.ConnectTimeout) and not self._own_connect_timeout:
            self.error, self.failure = error, Failure("connection")
        else:
            is_callers = isinstance(error, httpx2.TimeoutException)
            self.error, self.failure = error, Failure("agent" if is_callers else "connection")

    def _on_connected(self) -> None:
        self._block.require_open()
        self._sent = True

    def _on_handover(self) -> None:
        if not self._delivered:  # a handover from another thread may come just too late
            self._waiting.cancel()

    def _on_end(self) -> None:
        self._bill()  # bill now, while the turn is still open
        self._waiting.cancel()
        if self._delivered:  # nobody may be reading it
            self.close()
