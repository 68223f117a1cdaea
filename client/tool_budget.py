"""Enforces a turn's tools and limits, for the adapters and for hand-written loops alike."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar

from ..events.definition import ToolLimits
from ..events.errors import listed, quoted

_CLIPPED = "\n[clipped]"

# The pool that calls made here draw from; inside a tool, that tool's own.
_inner_slots: ContextVar[tuple["ToolBudget", asyncio.Semaphore] | None] = ContextVar(
    "loopsteer_inner_slots", default=None
)


class ToolNotAllowed(Exception):
    """The turn's mode does not have this tool, so it was not run."""


class ToolLimitExceeded(Exception):
    """The turn has used up its `iterations` or `calls`, so the tool was not run."""

    def __init__(self, limit: str, allowed: int) -> None:
        super().__init__(f"the turn has reached its limit of {allowed} tool {limit}")
        self.limit = limit


class ToolBudget:
    """One for each turn, shared with its sub-agents."""

    def __init__(self, mode: str, tools: Sequence[str], limits: ToolLimits) -> None:
        self.iterations = 0
        self.calls = 0
        self._mode = mode
        self._tools = tools
        self._limits = limits
        self._slots = asyncio.Semaphore(limits.parallel)

    def allows(self, tool: str) -> bool:
        return tool in self._tools

    def begin_round(self) -> None:
        """Call it for each model response that asks for tools, before running any of them."""
        if self.iterations >= self._limits.iterations:
            raise ToolLimitExceeded("iterations", self._limits.iterations)
        self.iterations += 1

    async def run(self, tool: str, call: Callable[[], Awaitable[str]]) -> str:
        """Runs one tool call within the limits, and clips its result."""
        async with self.admit(tool):
            return self.clip(await call())

    @asynccontextmanager
    async def admit(self, tool: str) -> AsyncIterator[None]:
        """Counts one call, and holds one of the `parallel` slots for it."""
        self._count(tool)
        # A tool that runs a sub-agent lends its slot to that agent's tools, one at a time.
        # If they waited for slots of their own, `parallel` such tools would wait for ever.
        inner = _inner_slots.get()
        async with inner[1] if inner and inner[0] is self else self._slots:
            token = _inner_slots.set((self, asyncio.Semaphore(1)))
            try:
                yield
            finally:
                _inner_slots.reset(token)

    def _count(self, tool: str) -> None:
        if not self.allows(tool):
            message = f"{quoted(tool)} is not available in mode {quoted(self._mode)}"
            raise ToolNotAllowed(f"{message}; its tools are {listed(self._tools)}")
        if self.calls >= self._limits.calls:
            raise ToolLimitExceeded("calls", self._limits.calls)
        self.calls += 1

    def clip(self, result: str) -> str:
        """At most `result_bytes` of UTF-8, the mark that says so included."""
        data = result.encode(errors="replace")
        if not 0 < self._limits.result_bytes < len(data):
            return result
        return data[: self._limits.result_bytes - len(_CLIPPED)].decode(errors="ignore") + _CLIPPED
