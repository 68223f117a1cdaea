"""One request to a model, through which a program tells its run how the request went."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Protocol

from ...domain.pace import Wait
from ...domain.retries import Try
from ...domain.watchdog import Sent
from ...events.health import WaitKind
from ...events.turn import Failure
from ...events.value import now
from .meter import RequestCost, preload_list_prices
from .turn import Turn

log = logging.getLogger("loopsteer")


class Owner(Protocol):
    """The run, as its requests see it."""

    def request_answered(self, request: "Request") -> None: ...

    def request_succeeded(self, request: "Request") -> None: ...

    def request_ended(self, request: "Request") -> bool: ...

    def request_failed(
        self, request: "Request", failure: Failure, retry_after: float | None
    ) -> Future["Request | None"]: ...

    def request_overdue(self, request: "Request") -> None: ...

    def is_outdated(self, turn: Turn) -> bool: ...


class Request:
    """No method blocks, and each is thread-safe. Only the first of its endings counts."""

    def __init__(self, run: Owner, turn: Turn, key: str, tries: tuple[Try, ...]) -> None:
        self.turn = turn  # the setting to send it under
        self.tries = tries  # the earlier tries, which failed
        self.streamed = False
        self.url = turn.model.base_url if turn.model else ""  # an adapter knows the default too
        self.began = monotonic()
        self.cost = turn.cost = RequestCost(now())
        self.sent = Sent(turn.place, key, turn.handle.id, turn.failover, self.began)
        self.answered_at: float | None = None
        self.waiting_since: float | None = self.began  # for a token; None if nobody reads
        self.longest_gap = 0.0  # between its tokens
        self.on_stall: Callable[[], object] | None = None  # ends a stream that has stalled
        self._run = run
        self._lock = threading.Lock()
        self._cancel: Callable[[], object] | None = None
        self._handed_over = False
        if turn.model and not turn.model.price:
            preload_list_prices()

    @property
    def is_cancellable(self) -> bool:
        return self._cancel is not None

    def on_handover(self, cancel: Callable[[], object]) -> None:
        """Registers the function that cancels the request at a handover, or if the model hangs.

        `cancel` is called once at most, from any thread, and only before `answering`. Drop the
        request then, call `abandoned`, and ask the run for another.
        """
        with self._lock:
            self._cancel = cancel
            due = self._handed_over
        if due or self._run.is_outdated(self.turn):
            self.hand_over()

    def answering(self) -> None:
        """The first token has come. From here on, the request is never sent again."""
        with self._lock:
            if self.answered_at is not None:
                return
            self.answered_at, self.waiting_since = monotonic(), None
        self._run.request_answered(self)

    def succeeded(self) -> None:
        self._run.request_succeeded(self)

    def abandoned(self) -> None:
        """Ends a request that was cancelled: by a handover, the caller, or the block's end."""
        self._run.request_ended(self)

    def failed(
        self, failure: Failure, retry_after: float | None = None
    ) -> Future["Request | None"]:
        """Ends the request. Gives one to send in its place, or None if the failure is final.

        Give `retry_after` if the same model is worth asking again once no other is left: the
        seconds that the provider asked for, or 0 if it named none.
        """
        if failure.kind == "rate_limit":
            retry_after = retry_after or 0
        return self._run.request_failed(self, failure, retry_after)

    def wait_kind(self, *, between_tokens: bool) -> WaitKind:
        return WaitKind(self.streamed, self.turn.effort, between_tokens)

    def wait(self) -> Wait | None:
        """The wait for a token that the request is in, if any."""
        since, between_tokens = self.waiting_since, self.answered_at is not None
        return None if since is None else Wait(self.wait_kind(between_tokens=between_tokens), since)

    def overdue(self) -> None:
        """Tells the run that the model hangs. The run moves on if it has another model."""
        self._run.request_overdue(self)

    def hand_over(self) -> None:
        with self._lock:
            self._handed_over = True
            cancel, self._cancel = self._cancel, None
            if self.answered_at is not None:
                return
        try:
            if cancel:
                cancel()
        except Exception:  # the other requests, and the other runs, must still be handed over
            log.exception("the function given to `on_handover` failed")
