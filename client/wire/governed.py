"""What every adapter shares: one run, in force for all the agents inside its block."""

import asyncio
import threading
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from ...events.errors import SpendLimitExceeded
from ..turns.budget import ToolLimitExceeded, ToolNotAllowed
from ..turns.run import Run
from ..turns.turn import Turn, TurnInterrupted
from .access import ModelAccess
from .answers import Answer
from .connections import HttpClient
from .provider import CannotEnforce, Provider

_OURS = (CannotEnforce, SpendLimitExceeded, ToolLimitExceeded, ToolNotAllowed, TurnInterrupted)


@dataclass(eq=False)
class Governed:
    """The run of one `steered` block. Its agents may be on any thread."""

    run: Run
    access: ModelAccess
    event_loop: asyncio.AbstractEventLoop | None  # None for a blocking Controller's block
    tracing: bool
    http_client: HttpClient | None

    def __post_init__(self) -> None:
        self.answers: dict[object, Answer] = {}
        self._over = False
        self._at_end: set[Callable[[], object]] = set()
        self._ending = threading.Lock()
        self.provider(self.run.turn)  # what cannot be called is refused before the block begins
        self.run.on_interrupt(self.close)
        if self.run.interrupted:
            self.close()

    def provider(self, turn: Turn) -> Provider:
        if turn.model is None:
            raise CannotEnforce(
                f"the harness manages the model of {turn.handle.id}, so there is none to call"
            )
        return self.access.provider(turn.model, turn.effort)

    def require_open(self) -> None:
        if self._over:
            raise CannotEnforce(
                f"turn {self.run.turn.id} is over; finish each run inside its `steered` block"
            )

    @asynccontextmanager
    async def admit(self, tool: str) -> AsyncIterator[None]:
        with self._explaining_end():
            async with self.run.budget.admit(tool):
                yield

    @contextmanager
    def admit_blocking(self, tool: str) -> Iterator[None]:
        with self._explaining_end(), self.run.budget.admit_blocking(tool):
            yield

    def at_end(self, stop: Callable[[], object]) -> None:
        """Registers `stop` to be called at the block's end, on whichever thread ends it."""
        with self._ending:
            if not self._over:
                self._at_end.add(stop)
                return
        stop()

    def no_longer_at_end(self, stop: Callable[[], object]) -> None:
        with self._ending:
            self._at_end.discard(stop)

    def close(self) -> None:
        """Refuses every further request and tool call, and stops what is under way."""
        with self._ending:
            self._over = True
            stops, self._at_end = self._at_end, set()
        self.run.budget.close()
        for stop in stops:
            stop()

    @contextmanager
    def _explaining_end(self) -> Iterator[None]:
        """Raises CannotEnforce in place of ToolNotAllowed, if the block's end is the cause."""
        try:
            yield
        except ToolNotAllowed:
            self.require_open()
            raise


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raises our own error in place of the one that a framework or an SDK wrapped it in."""
    try:
        yield
    except Exception as error:
        if (ours := _our_cause(error)) and ours is not error:
            raise ours from None
        raise


def warn_of_own_fallback(name: str) -> None:
    warnings.warn(
        f"{name} has no effect inside a `steered` block, where the turn names the model; "
        "declare `fallbacks` in the loop's definition instead",
        stacklevel=3,
    )


def _our_cause(error: BaseException | None) -> Exception | None:
    if error is None or isinstance(error, _OURS):
        return error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, map(_our_cause, inner)), None)
