"""What we wrap in pydantic-ai. A nested agent inherits no options, so each run is wrapped."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from ...wire.governed import Governed
from ..belonging import in_context
from .wrapping import Function, Row, adapter, wrap_once_imported


def install() -> None:
    wrap_once_imported(WRAPPED)


def _iter(block: Governed, original: Function, agent: Any, /, *args: Any, **options: Any) -> Any:
    return _contained(_with_pinned_options(block, original, agent, *args, **options), block)


def _with_pinned_options(
    block: Governed, original: Function, agent: Any, /, *args: Any, **options: Any
) -> Any:
    return original(agent, *args, **adapter("pydantic_ai").pinned(block, agent, options))


@asynccontextmanager
async def _contained(run: AbstractAsyncContextManager[Any], block: Governed) -> AsyncIterator[Any]:
    """Keeps a generator's block from reaching its consumer.

    As a run starts, the library copies to its caller each variable that differs in its own task.
    """
    async with AsyncExitStack() as stack:
        with in_context(block):
            started = await stack.enter_async_context(run)
        yield started


WRAPPED: tuple[Row, ...] = (
    ("pydantic_ai.agent", "Agent", ("iter",), _iter),
    # This catches an `agent.iter` that was bound before the first block, and so has no wrapper.
    ("pydantic_ai.agent", "Agent", ("_prepare_run",), _with_pinned_options),
)
