"""Which `steered` block the running code belongs to.

A context variable answers for most code. It cannot for a block in a generator: set there,
it would stay behind with the consumer, and be missing in the task that fetches the next item. Such
a block is *held* by the generator's frame, and whatever runs under that frame belongs to it.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from itertools import pairwise
from types import FrameType
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from ..turns.budget import lent_slot
from ..turns.frames import callers, enclosing_generator

if TYPE_CHECKING:
    from ..wire.governed import Governed

_P = ParamSpec("_P")
_T = TypeVar("_T")

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class _Job(threading.local):
    """A held block, for a thread's job. The job may enter a context that was copied without it."""

    held: "Governed | None" = None


_block: ContextVar["Governed | None"] = ContextVar("loopsteer_block", default=None)
_generators: dict[FrameType, list["Governed"]] = {}
_job = _Job()
_preparations: list[Callable[[], None]] = []
_preparing = threading.Lock()


def before_first_block(prepare: Callable[[], None]) -> None:
    """Has `prepare` called once, as the next block begins. Until then the process is unchanged."""
    _preparations.append(prepare)


def _prepare() -> None:
    with _preparing:
        while _preparations:
            _preparations.pop(0)()


def current_block() -> "Governed | None":
    """The innermost block that this code was started from, even if that block has ended."""
    return held_block() or _block.get()


def held_block() -> "Governed | None":
    """The current block, if it is one that the context does not know of."""
    held = (_generators.get(frame) for frame in callers()) if _generators else ()
    if blocks := next(filter(None, held), None):
        return blocks[-1]
    return None if asyncio._get_running_loop() else _job.held


def inside(block: "Governed") -> AbstractContextManager[None]:
    """Makes the code of a `steered` block belong to it."""
    _prepare()
    generator = enclosing_generator()
    return _held_by(generator, block) if generator else known_to_context(block)


@contextmanager
def inside_blocking(block: "Governed") -> Iterator[None]:
    """The same for a plain `with`, which a generator of either kind may hold."""
    _prepare()
    generator = next(
        (
            frame
            for frame, caller in pairwise([*callers(), None])
            if frame
            and frame.f_code.co_flags & _GENERATOR
            and not (caller and caller.f_code.co_name in ("__enter__", "__aenter__"))
        ),
        None,
    )
    if generator:
        with _held_by(generator, block):
            yield
        return
    held_before, _job.held = _job.held, None
    try:
        with known_to_context(block):
            yield
    finally:
        _job.held = held_before


@contextmanager
def _held_by(generator: FrameType, block: "Governed") -> Iterator[None]:
    held = _generators.setdefault(generator, [])
    held.append(block)
    try:
        yield
    finally:
        held.remove(block)
        if not held:
            del _generators[generator]


@contextmanager
def known_to_context(block: "Governed") -> Iterator[None]:
    token = _block.set(block)
    try:
        yield
    finally:
        with suppress(ValueError):  # an exit stack may be closed by another task
            _block.reset(token)


def context_in(block: "Governed", context: Context | None) -> Context:
    """The given context, or else the present one, with its code belonging to `block`."""
    if context is not None and context.get(_block) is block:
        return context
    context = copy_context() if context is None else context.copy()
    context.run(_block.set, block)
    return context


def carried(job: Callable[_P, _T]) -> Callable[_P, _T]:
    """Makes a job belong where its giver does, be that to no block, whichever thread runs it.

    The rest of the giver's context stays behind, as the program expects.
    """
    held, slot = held_block(), lent_slot.get()
    block = held or _block.get()

    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        held_before, _job.held = _job.held, held
        block_token, slot_token = _block.set(block), lent_slot.set(slot)
        try:
            return job(*args, **kwargs)
        finally:
            _job.held = held_before
            _block.reset(block_token)
            lent_slot.reset(slot_token)

    return run
