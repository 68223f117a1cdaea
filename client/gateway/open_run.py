"""A run that stays open between an agent's requests."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, suppress

from ..turns.run import Run
from ..turns.turn import TurnInterrupted
from ..wire.access import ModelAccess
from ..wire.governed import Governed
from .progress import Progress
from .refusals import Refusal, refusal_for


class _Failed(Exception):
    """Leaves the run's block, so that its turn ends as failed."""


class OpenRun:
    """Holds a run's block open in a task of its own, as a program would under an adapter."""

    def __init__(
        self,
        opening: AbstractAsyncContextManager[Run],
        access: ModelAccess,
        so_far: Progress | None,
        on_end: Callable[["OpenRun"], None],
    ) -> None:
        self.is_named = False
        self.is_open = True
        self.has_failed = False  # in its latest request
        self.requests = 0  # under way
        self.awaited: set[str] = set()  # the ids of tool calls whose results are to come
        self.conversations: set[object] = set()  # each is a `Progress.conversation`
        self.refused: Progress | None = None  # the request that was first given its `refusal`
        self._refusal: Refusal | None = None
        self._block: Governed | None = None
        self._begun, self._over = asyncio.Event(), asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._on_end = on_end
        self.task = asyncio.create_task(self._hold(opening, access, so_far))

    @property
    def refusal(self) -> Refusal | None:
        """The error for every request, once the run is interrupted, limited or unable to begin."""
        if self._refusal is None and self._block and self._block.run.interrupted:
            self._refusal = refusal_for(TurnInterrupted(_interrupted(self._block.run)))
        return self._refusal

    @property
    def has_begun(self) -> bool:
        return self._begun.is_set()

    async def block(self) -> Governed:
        await self._begun.wait()
        if refusal := self.refusal:
            raise refusal_for(refusal)
        assert self._block
        return self._block

    def keep_open(self) -> None:
        if self._timer:
            self._timer.cancel()

    def end_in(self, seconds: float) -> None:
        self.keep_open()
        if seconds:
            self._timer = asyncio.get_running_loop().call_later(seconds, self.end)
        else:
            self.end()

    def end(self, refusal: Refusal | None = None) -> None:
        if self.is_open:
            self.is_open, self._refusal = False, self.refusal or refusal
            self.keep_open()
            self._over.set()
            self._on_end(self)

    async def _hold(
        self,
        opening: AbstractAsyncContextManager[Run],
        access: ModelAccess,
        so_far: Progress | None,
    ) -> None:
        try:
            with suppress(_Failed):
                async with opening as run:
                    if so_far:
                        run.budget.iterations, run.budget.calls = so_far.rounds, so_far.calls
                    self._block = Governed(run, access, asyncio.get_running_loop(), False, None)
                    run.on_interrupt(self.end)
                    with closing(self._block):
                        self._begun.set()
                        await self._over.wait()
                    if self.has_failed:
                        raise _Failed
        except Exception as error:
            self._refusal = self.refusal or refusal_for(error)
        finally:
            self.end()
            self._begun.set()
            self._block = None


def _interrupted(run: Run) -> str:
    return f"turn {run.id} of {run.handle.id} was interrupted; begin a new run with a new prompt"
