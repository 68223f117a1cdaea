"""Enforces a turn's tools and limits, for the adapters and for hand-written loops alike."""

import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

from ...events.definition import ToolLimits
from ...events.errors import listed, quoted
from .slots import Slots

_CLIPPED = "\n[clipped]"

# Set inside a tool: its budget, the slot that it lends to nested calls, and its name.
lent_slot: ContextVar[tuple["ToolBudget", Slots, str] | None] = ContextVar(
    "loopsteer_lent_slot", default=None
)


class ToolNotAllowed(Exception):
    """The turn's mode does not have this tool, or the turn is over, so it was not run."""


class ToolLimitExceeded(Exception):
    """The turn has used up its `iterations` or `calls`, so the tool was not run."""

    def __init__(self, limit: str, allowed: int) -> None:
        super().__init__(f"the turn has reached its limit of {allowed} tool {limit}")
        self.limit = limit


class ToolBudget:
    """Counts and limits the tool calls of a turn and its sub-agents, on any thread."""

    def __init__(self, mode: str, tools: Sequence[str], limits: ToolLimits) -> None:
        self.iterations = 0
        self.calls = 0
        self._mode = mode
        self._tools = tools
        self._limits = limits
        self._slots = Slots(limits.parallel)
        self._counting = threading.Lock()
        self._counted_ahead: dict[str, int] = defaultdict(int)
        self.closed = False

    def allows(self, tool: str) -> bool:
        return tool in self._tools

    def require_allowed(self, tool: str) -> None:
        if not self.allows(tool):
            message = f"{quoted(tool)} is not available in mode {quoted(self._mode)}"
            raise ToolNotAllowed(f"{message}; its tools are {listed(self._tools)}")

    def is_running(self, tool: str) -> bool:
        """Whether the calling code is part of an admitted call of this tool."""
        lent = lent_slot.get()
        return lent is not None and lent[0] is self and lent[2] == tool

    @property
    def has_free_slot(self) -> bool:
        """Whether a tool call could start here without waiting."""
        return self._slots_here().free > 0

    def begin_round(self) -> None:
        """Counts one of `iterations`. Call it when the model asks for tools, before they run."""
        with self._counting:
            if self.iterations >= self._limits.iterations:
                raise ToolLimitExceeded("iterations", self._limits.iterations)
            self.iterations += 1

    async def run(self, tool: str, call: Callable[[], Awaitable[str]]) -> str:
        """Runs one tool call within the limits, and clips its result."""
        async with self.admit(tool):
            return self.clip(await call())

    def run_blocking(self, tool: str, call: Callable[[], str]) -> str:
        with self.admit_blocking(tool):
            return self.clip(call())

    @asynccontextmanager
    async def admit(self, tool: str) -> AsyncIterator[None]:
        """Counts one call, and holds one of the `parallel` slots for it."""
        self._count(tool)
        async with self._slots_here():
            with self._lending(tool):
                yield

    @contextmanager
    def admit_blocking(self, tool: str) -> Iterator[None]:
        self._count(tool)
        with self._slots_here(), self._lending(tool):
            yield

    def expect(self, tool: str) -> None:
        """Counts a call as the model asks for it, for code that may run it without `admit`."""
        self._count(tool, ahead=True)

    def expect_again(self, tool: str) -> None:
        """Notes that a counted call has paused, so that running it again does not count twice."""
        with self._counting:
            self._counted_ahead[tool] += 1

    def close(self) -> None:
        """Refuses every call from now on, even one that is waiting for a slot."""
        self.closed = True

    def _slots_here(self) -> Slots:
        lent = lent_slot.get()
        return lent[1] if lent and lent[0] is self else self._slots

    @contextmanager
    def _lending(self, tool: str) -> Iterator[None]:
        # A tool that runs a sub-agent lends its slot to that agent's tools, one at a time.
        # If they waited for slots of their own, `parallel` such tools would wait for ever.
        self._require_open(tool)
        token = lent_slot.set((self, Slots(1), tool))
        try:
            yield
        finally:
            lent_slot.reset(token)

    def _require_open(self, tool: str) -> None:
        if self.closed:
            raise ToolNotAllowed(f"the turn is over, so {quoted(tool)} was not run")

    def _count(self, tool: str, *, ahead: bool = False) -> None:
        self._require_open(tool)
        self.require_allowed(tool)
        with self._counting:
            if self._counted_ahead[tool] and not ahead:
                self._counted_ahead[tool] -= 1
                return
            if self.calls >= self._limits.calls:
                raise ToolLimitExceeded("calls", self._limits.calls)
            self.calls += 1
            self._counted_ahead[tool] += ahead

    def clip(self, result: str) -> str:
        """Cuts a result to `result_bytes` of UTF-8, including the mark that says it was cut."""
        data = result.encode(errors="replace")
        if not 0 < self._limits.result_bytes < len(data):
            return result
        return data[: self._limits.result_bytes - len(_CLIPPED)].decode(errors="ignore") + _CLIPPED

    def follow(self, mode: str, tools: Sequence[str], limits: ToolLimits) -> None:
        """Takes the tools and limits of the run's next turn. The calls so far still count."""
        if limits.parallel != self._limits.parallel:
            self._slots = Slots(limits.parallel)
        self._mode, self._tools, self._limits = mode, tools, limits
