"""Blocking proxies for the async client's objects. They forward every method generically."""

import atexit
import inspect
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar

from .. import connecting
from ..controller import Controller
from ..live_handle import LiveHandle
from ..steer import Steer
from ..turns.budget import ToolBudget
from ..turns.run import Run
from ..turns.turn import PresentTurn, Turn, TurnInterrupted
from . import background
from .context import BlockingContext
from .items import items_of

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Blocking(Generic[_T]):
    """Has the attributes of the async object, and its methods without `await` or `async`."""

    def __init__(self, find: Callable[[], _T], steer: "BlockingSteer") -> None:
        self._find = find
        self._steer = steer

    @property
    def __wrapped__(self) -> _T:
        return self._find()

    def __repr__(self) -> str:
        return repr(self._find())

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._find())})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._find(), name)
        return wraps(value)(partial(self._call, name)) if inspect.ismethod(value) else value

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        # A plain method only builds a context manager or an iterator, which any thread may do.
        result = getattr(self._find(), name)(*args, **options)
        if inspect.iscoroutine(result):
            result = background.wait_for(result)
        if isinstance(result, AbstractAsyncContextManager):
            return self._steer._turn(result)
        if isinstance(result, AsyncIterator):
            return items_of(result)
        if isinstance(result, LiveHandle):
            return Blocking(_Followed(result, self._steer), self._steer)
        return result


class BlockingSteer(Blocking[Steer]):
    """Open until `close`, the end of a `with` block, or the end of the program."""

    def __init__(self, opening: Callable[[], AbstractAsyncContextManager[Steer]]) -> None:
        super().__init__(self._connected, self)
        self._opening = opening
        self._reconnecting: dict[int, threading.Lock] = {}  # by pid: a fork may copy a held lock
        self._closed = False
        self._open_turns: set[BlockingContext[Any]] = set()
        self._connect()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends any open turn as failed, and waits a moment for turns to be recorded.

        A forked process closes only what it opened.
        """
        if not self._closed:
            self._closed = True
            atexit.unregister(self.close)
            for held in self._open_turns.copy():
                with suppress(TurnInterrupted):
                    held.__exit__(GeneratorExit, GeneratorExit(), None)
            self._connection[0].__exit__(None, None, None)

    @contextmanager
    def _turn(self, block: AbstractAsyncContextManager[Any]) -> Iterator["_Turn"]:
        held = BlockingContext(block)
        try:
            with held as turn:
                self._open_turns.add(held)
                present = _Turn(turn)
                with present.turn.in_trace():  # on this thread too
                    yield present
        finally:
            self._open_turns.discard(held)

    def _connect(self) -> None:
        held = BlockingContext(self._opening())
        self._connection = held, held.__enter__()

    def _connected(self) -> Steer:
        if self._connection[0].inherited and not self._closed:
            with self._reconnecting.setdefault(os.getpid(), threading.Lock()):
                if self._connection[0].inherited:
                    background.leave_to_parent(self._connection)
                    self._connect()
        return self._connection[1]


class _Followed:
    """Returns a loop's live Handle, and follows the loop anew after each fork."""

    def __init__(self, handle: LiveHandle, steer: BlockingSteer) -> None:
        self._handle = handle
        self._steer = steer
        self._through = steer.__wrapped__

    def __call__(self) -> LiveHandle:
        if (steer := self._steer.__wrapped__) is not self._through:
            follow = steer.controller if isinstance(self._handle, Controller) else steer.handle
            self._handle = background.wait_for(follow(self._handle.id))
            self._through = steer
        return self._handle


class _Turn(PresentTurn):
    """A turn or a run with a blocking `budget`. Its other attributes are thread-safe already."""

    def __init__(self, wrapped: Turn | Run) -> None:
        self.__wrapped__ = wrapped
        self.budget: Any = _Budget(wrapped.budget)
        if isinstance(wrapped, Run):
            self.request, self.on_interrupt = wrapped.request, wrapped.on_interrupt

    @property
    def turn(self) -> Turn:
        return self.__wrapped__.turn if isinstance(self.__wrapped__, Run) else self.__wrapped__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Budget:
    """A budget whose `run` and `admit` block, so that tools run on the caller's own thread."""

    def __init__(self, budget: ToolBudget) -> None:
        self._budget = budget
        self.run = budget.run_blocking
        self.admit = budget.admit_blocking

    def __getattr__(self, name: str) -> Any:
        return getattr(self._budget, name)


def _blocking(
    opening: Callable[_P, AbstractAsyncContextManager[Steer]],
) -> Callable[_P, BlockingSteer]:
    @wraps(opening, assigned=("__name__", "__doc__"))
    def connect(*args: _P.args, **options: _P.kwargs) -> BlockingSteer:
        return BlockingSteer(partial(opening, *args, **options))

    return connect


connect = _blocking(connecting.connect)
