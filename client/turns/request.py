"""One request to a model, as a run needs to know of it."""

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
from .meter import Asked, preload_list_prices
from .turn import Turn

log = logging.getLogger("loopsteer")


class Owner(Protocol):
    """What a request tells its run."""

    def request_answered(self, request: "Request") -> None: ...

    def request_succeeded(self, request: "Request") -> None: ...

    def request_ended(self, request: "Request") -> bool: ...

    def request_failed(
        self, request: "Request", failure: Failure, retry_after: float | None
    ) -> Future["Request | None"]: ...

    def request_overdue(self, request: "Request") -> None: ...

    def is_outdated(self, turn: Turn) -> bool: ...


class Request:
    """No method blocks, and each is safe from any thread. Only its first ending counts."""

    def __init__(self, run: Owner, turn: Turn, key: str, tries: tuple[Try, ...]) -> None:
        self.turn = turn  # the setting to send it under
        self.tries = tries  # the earlier ones, which failed
        self.streamed = False
        self.url = turn.model.base_url if turn.model else ""  # an adapter knows the default too
        self.began = monotonic()
        self.asked = turn.asked = Asked(now())
        self.sent = Sent(turn.place, key, turn.handle.id, turn.failover, self.began)
        self.answered_at: float | None = None
        self.waiting_since: float | None = self.began  # for a token. None while nobody reads it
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
        """`cancel` is called once at most, from any thread, and only before `answering`.

        That happens at a handover, and if the model hangs. Drop the request then, call
        `abandoned`, and ask the run for another.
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
        """It was cancelled: by a handover, by the caller, or by the end of the block."""
        self._run.request_ended(self)

    def failed(
        self, failure: Failure, retry_after: float | None = None
    ) -> Future["Request | None"]:
        """The request to send in its place; or None, and the caller gets the provider's error.

        Give `retry_after` if the same model is worth asking again once no other is left: the
        seconds that the provider asked for, or 0 if it named none.
        """
        if failure.kind == "rate_limit":
            retry_after = retry_after or 0
        return self._run.request_failed(self, failure, retry_after)

    def wait_kind(self, *, between_tokens: bool) -> WaitKind:
        return WaitKind(self.streamed, self.turn.effort, between_tokens)

    def wait(self) -> Wait | None:
        """The token that it is waiting for, if any."""
        since, between_tokens = self.waiting_since, self.answered_at is not None
        return None if since is None else Wait(self.wait_kind(between_tokens=between_tokens), since)

    def overdue(self) -> None:
        """Its model hangs. The run gives it up if there is another model to go on with."""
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
