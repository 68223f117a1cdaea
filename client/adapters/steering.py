"""The `steered` block, which is the same for every framework."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from functools import cached_property, partial
from typing import Any, ClassVar

from ..blocking import Blocking
from ..controller import Controller
from ..turns.turn import PresentTurn, Turn
from ..wire.access import ModelAccess
from ..wire.connections import HttpClient
from ..wire.governed import Governed, unwrapped
from ..wire.vendors import APIS, Api
from .entering import inside


class Steered(PresentTurn):
    """What the block yields."""

    def __init__(self, block: Governed, budget: Any, new_client: Callable[..., Any]) -> None:
        self.budget = budget  # in a `with` block, one whose methods block
        self._block = block
        self._new_client = new_client
        self.on_interrupt = block.run.on_interrupt

    @property
    def turn(self) -> Turn:
        return self._block.run.turn

    @cached_property
    def client(self) -> Any:
        """Under the `openai` and `anthropic` adapters, that SDK's client, for this block alone."""
        url = self._block.provider(self.turn).url
        return self._new_client(url, self._block, blocking=self._block.event_loop is None)


class SteeredBlock:
    """One run: `async with` for an async Controller, and `with` for a blocking one.

    Every agent run that starts from inside the block obeys the loop, or is refused. `keys` maps a
    base_url to its key. `tracing` lets the Agents SDK trace, which by its default uploads prompts
    to OpenAI. Requests go out through `http_client` if it is given, which may have a proxy or a
    client certificate. The other options are those of `loop.turn`.
    """

    speaks: ClassVar[tuple[Api, ...]] = APIS

    # Keeps open blocks alive. If an abandoned generator holds one, the garbage collector would
    # otherwise close it and our own generators in no set order.
    _open: ClassVar[set["SteeredBlock"]] = set()

    def __init__(
        self,
        loop: Controller | Blocking[Controller],
        *,
        keys: Mapping[str, str] | None = None,
        tracing: bool = False,
        http_client: HttpClient | None = None,
        **turn_options: Any,
    ) -> None:
        self._loop = loop
        access = ModelAccess(keys or {}, self.speaks)
        self._governed = partial(Governed, access=access, tracing=tracing, http_client=http_client)
        self._turn_options: dict[str, Any] = turn_options | {"key_labels": access.key_label}

    @staticmethod
    def new_client(url: str, block: Governed | None, *, blocking: bool) -> Any:
        raise AttributeError("client")

    async def __aenter__(self) -> Steered:
        if isinstance(self._loop, Blocking):
            raise TypeError("this Controller is a blocking one, so write `with steered(loop)`")
        self._block = self._governing(self._loop)
        steered = await self._block.__aenter__()
        self._open.add(self)
        return steered

    async def __aexit__(self, *ending: Any) -> bool | None:
        self._open.discard(self)
        return await self._block.__aexit__(*ending)

    def __enter__(self) -> Steered:
        if not isinstance(self._loop, Blocking):
            raise TypeError("this Controller is an async one, so write `async with steered(loop)`")
        self._blocking_block = self._governing_blocking(self._loop)
        steered = self._blocking_block.__enter__()
        self._open.add(self)
        return steered

    def __exit__(self, *ending: Any) -> bool | None:
        self._open.discard(self)
        return self._blocking_block.__exit__(*ending)

    @asynccontextmanager
    async def _governing(self, loop: Controller) -> AsyncIterator[Steered]:
        async with loop.run(**self._turn_options) as run:
            block = self._governed(run, event_loop=asyncio.get_running_loop())
            with closing(block), unwrapped(), inside(block):
                yield Steered(block, run.budget, self.new_client)

    @contextmanager
    def _governing_blocking(self, loop: Blocking[Controller]) -> Iterator[Steered]:
        with loop.run(**self._turn_options) as run:
            block = self._governed(run.__wrapped__, event_loop=None)
            with closing(block), unwrapped(), inside(block):
                yield Steered(block, run.budget, self.new_client)


steered = SteeredBlock
