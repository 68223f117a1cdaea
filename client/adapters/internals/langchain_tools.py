"""Runs a LangChain tool within a turn's mode and limits. It needs only langchain-core."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage

from ....events.errors import quoted
from ...turns.budget import ToolNotAllowed
from ...wire.governed import Governed
from ...wire.provider import CannotEnforce


@dataclass(frozen=True)
class ToolRun:
    """A tool call as one of its layers sees it: a ToolNode, middleware, or the tool itself.

    Only the outermost layer counts the call. `is_new` is set by a layer that is always outermost.
    """

    block: Governed
    name: str
    call_id: str | None
    is_new: bool = False

    def blocking(self, run: Callable[[], Any]) -> Any:
        is_admitted, budget = self._is_admitted, self.block.run.budget
        if not is_admitted and asyncio._get_running_loop() and not budget.has_free_slot:
            raise CannotEnforce(
                f"{quoted(self.name)} would stop the event loop while it waits for one of the "
                "`parallel` slots; await its `ainvoke` instead"
            )
        try:
            if is_admitted:
                return run()
            with self.block.admit_blocking(self.name), self._resumable():
                return run()
        except ToolNotAllowed as refusal:
            return self._refused(refusal)

    async def awaited(self, run: Callable[[], Awaitable[Any]]) -> Any:
        try:
            if self._is_admitted:
                return await run()
            async with self.block.admit(self.name):
                with self._resumable():
                    return await run()
        except ToolNotAllowed as refusal:
            return self._refused(refusal)

    @property
    def _is_admitted(self) -> bool:
        budget = self.block.run.budget
        return not self.is_new and budget.is_running(self.name) and budget.allows(self.name)

    @contextmanager
    def _resumable(self) -> Iterator[None]:
        """Counts a paused call once. LangGraph pauses by raising, and later reruns the call."""
        try:
            yield
        except Exception as error:
            if type(error).__name__ == "GraphInterrupt":  # LangGraph may not be installed
                self.block.run.budget.expect_again(self.name)
            raise

    def _refused(self, refusal: ToolNotAllowed) -> ToolMessage:
        """Returns the refusal as a model's tool result, or raises it for the program's own call."""
        if self.call_id is None:
            raise refusal
        return ToolMessage(str(refusal), name=self.name, tool_call_id=self.call_id, status="error")
