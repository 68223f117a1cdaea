"""One request to a model, as a run needs to know of it."""

from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import TYPE_CHECKING

from ...events.turn import Failure
from .turn import Turn

if TYPE_CHECKING:
    from .run import Run


class Request:
    """No method blocks, and each is safe from any thread. Only its first ending counts."""

    def __init__(self, run: "Run", turn: Turn, is_retry: bool) -> None:
        self.turn = turn  # the setting to send it under
        self.is_retry = is_retry
        self.began = monotonic()
        self.answered_at: float | None = None
        self._run = run
        self._cancel: Callable[[], object] | None = None
        self._handed_over = False

    def on_handover(self, cancel: Callable[[], object]) -> None:
        """`cancel` is called once at most, from any thread, and only before `answering`.

        Drop the request then, call `abandoned`, and ask the run for another.
        """
        with self._run.lock:
            self._cancel = cancel
            due = self._handed_over
        if due:
            self.hand_over()

    def answering(self) -> None:
        """The first token has come. From here on, the request is never sent again."""
        with self._run.lock:
            self.answered_at = self.answered_at or monotonic()

    def succeeded(self) -> None:
        self.answering()
        if self._run.finish(self, None):
            self.turn.recovered()

    def abandoned(self) -> None:
        """It was cancelled: by a handover, by the caller, or by the end of the block."""
        self._run.forget(self)

    def failed(self, failure: Failure) -> Future["Request | None"]:
        """The request to send in its place; or None, and the caller gets the provider's error."""
        return self._run.after_failure(self, failure)

    def hand_over(self) -> None:
        with self._run.lock:
            self._handed_over = True
            cancel, self._cancel = self._cancel, None
            if self.answered_at is not None:
                return
        if cancel:
            cancel()
