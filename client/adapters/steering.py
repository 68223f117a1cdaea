"""The `steered` block, which is the same for every framework."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, ClassVar

from ..controller import Controller
from ..turns.budget import ToolLimitExceeded
from ..turns.run import Run
from ..turns.turn import Turn
from .belonging import inside
from .governed import Governed
from .provider import CannotEnforce


def steered(
    loop: Controller,
    *,
    keys: Mapping[str, str] | None = None,
    tracing: bool = False,
    **turn_options: Any,
) -> AbstractAsyncContextManager[Turn]:
    """One turn. Every agent run that starts from inside the block obeys it, or is refused.

    `keys` maps a base_url to its key. `tracing` lets the Agents SDK trace, which by its default
    uploads prompts to OpenAI. The other options are those of `loop.turn`.
    """
    return _KeptAlive(_governing(loop.run(**turn_options), keys or {}, tracing))


@asynccontextmanager
async def _governing(
    opening: AbstractAsyncContextManager[Run], keys: Mapping[str, str], tracing: bool
) -> AsyncIterator[Turn]:
    async with opening as run, aclosing(Governed(run.turn, keys, tracing=tracing)) as governed:
        run.on_interrupt(governed.end)
        try:
            with inside(governed):
                yield run.turn
        except Exception as error:
            if (ours := _our_cause(error)) and ours is not error:
                raise ours from None
            raise


class _KeptAlive(AbstractAsyncContextManager[Turn]):
    """Has an abandoned generator's block unwound in order.

    Were our own generators collected along with it, asyncio would close them all at once.
    """

    _open: ClassVar[set["_KeptAlive"]] = set()

    def __init__(self, block: AbstractAsyncContextManager[Turn]) -> None:
        self._block = block

    async def __aenter__(self) -> Turn:
        turn = await self._block.__aenter__()
        self._open.add(self)
        return turn

    async def __aexit__(self, *ending: Any) -> bool | None:
        self._open.discard(self)
        return await self._block.__aexit__(*ending)


def _our_cause(error: BaseException | None) -> Exception | None:
    """The frameworks and SDKs wrap what we raise in errors of their own."""
    if error is None or isinstance(error, CannotEnforce | ToolLimitExceeded):
        return error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, map(_our_cause, inner)), None)
