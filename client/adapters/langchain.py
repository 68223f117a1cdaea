"""Makes LangChain agents and LangGraph graphs obey a loop:

agent = create_agent(SteeredModel(), tools=[...], middleware=[Steering()])
async with steered(loop):
    await agent.ainvoke({"messages": [...]})
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelFallbackMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from ..turns.budget import ToolNotAllowed
from .belonging import current_block
from .frameworks import reach_every_run
from .governed import warn_of_own_fallback
from .langchain_model import SteeredModel, tools_are_steered
from .steering import steered

__all__ = ["SteeredModel", "Steering", "steered"]

_IN_PLACE_OF_OWN = SteeredModel()


class Steering(AgentMiddleware[Any, Any, Any]):
    """Inside a block, replaces the agent's model and runs its tools within the turn's limits.

    Put it last, so that no other middleware changes the model after it.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        with _steering(request) as steered_request:
            return handler(steered_request)

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        """Around an `async def`, LangSmith goes to a thread and back twice, even when it is off."""

        async def call() -> Any:
            with _steering(request) as steered_request:
                return await handler(steered_request)

        return call()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if (governed := current_block()) is None:
            return handler(request)
        try:
            with governed.admit_blocking(request.tool_call["name"]):
                return handler(request)
        except ToolNotAllowed as refusal:
            return _refused(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if (governed := current_block()) is None:
            return await handler(request)
        try:
            async with governed.admit(request.tool_call["name"]):
                return await handler(request)
        except ToolNotAllowed as refusal:
            return _refused(request, refusal)


@contextmanager
def _steering(request: ModelRequest[Any]) -> Iterator[ModelRequest[Any]]:
    if current_block() and not isinstance(request.model, SteeredModel):
        request = request.override(model=_IN_PLACE_OF_OWN)
    token = tools_are_steered.set(True)
    try:
        yield request
    finally:
        tools_are_steered.reset(token)


def _refused(request: ToolCallRequest, refusal: ToolNotAllowed) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(str(refusal), name=call["name"], tool_call_id=call["id"], status="error")


def _set_aside_in_blocks(plain: Callable[..., Any]) -> Callable[..., Any]:
    """It would send a failed request to a model that the turn's record does not name."""

    @wraps(plain)
    def wrap(middleware: object, request: object, handler: Callable[..., Any]) -> Any:
        if current_block() is None:
            return plain(middleware, request, handler)
        warn_of_own_fallback(type(middleware).__name__)
        return handler(request)

    return wrap


for _hook in ("wrap_model_call", "awrap_model_call"):
    setattr(
        ModelFallbackMiddleware,
        _hook,
        _set_aside_in_blocks(getattr(ModelFallbackMiddleware, _hook)),
    )
reach_every_run()
