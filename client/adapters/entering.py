"""Puts the code of a `with` statement inside a block. The first block installs the wrappers."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..turns.frames import enclosing_generator
from ..wire.governed import Governed
from .belonging import held_by, in_context, on_thread
from .internals import anyio, langchain, openai_agents, pydantic_ai, stdlib

# Wrap every framework, since an agent may run a sub-agent of any other.
_not_yet_wrapped = [stdlib, anyio, langchain, openai_agents, pydantic_ai]
_wrapping = threading.Lock()


@contextmanager
def inside(block: Governed) -> Iterator[None]:
    with _wrapping:
        while _not_yet_wrapped:
            _not_yet_wrapped[-1].install()
            _not_yet_wrapped.pop()
    is_blocking = block.event_loop is None
    with ExitStack() as stack:
        if generator := enclosing_generator(or_sync=is_blocking):
            stack.enter_context(stdlib.event_loops_wrapped())
            stack.enter_context(held_by(generator, block))
        else:
            stack.enter_context(in_context(block))
            if is_blocking:
                # An inner block wins over that of the thread's job.
                stack.enter_context(on_thread(None))
            if event_loop := asyncio._get_running_loop():
                stack.enter_context(stdlib.task_factory_set(event_loop))
        yield
