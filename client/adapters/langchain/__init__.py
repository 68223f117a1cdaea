"""Makes LangChain agents and LangGraph graphs obey a loop:

agent = create_agent(SteeredModel(), tools=[...], middleware=[Steering()])
async with steered(loop):
    await agent.ainvoke({"messages": [...]})
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langgraph.prebuilt.tool_node import ToolCallRequest

from ..belonging import current_block
from ..internals.langchain_tools import ToolRun
from ..steering import steered
from .model import SteeredModel, tools_are_steered

__all__ = ["SteeredModel", "Steering", "steered"]


class Steering(AgentMiddleware[Any, Any, Any]):
    """Inside a block, lets the agent go on when its model names a tool outside the mode.

    The model is told so in the tool's result. Put it last, so that it sees the model and the tool
    calls as other middleware left them.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        with _steering(request) as steered_request:
            return handler(steered_request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        with _steering(request) as steered_request:
            return await handler(steered_request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if (block := current_block()) is None:
            return handler(request)
        call = request.tool_call
        return ToolRun(block, call["name"], call["id"]).blocking(partial(handler, request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if (block := current_block()) is None:
            return await handler(request)
        call = request.tool_call
        return await ToolRun(block, call["name"], call["id"]).awaited(partial(handler, request))


@contextmanager
def _steering(request: ModelRequest[Any]) -> Iterator[ModelRequest[Any]]:
    if current_block() and not isinstance(request.model, SteeredModel):
        request = request.override(model=SteeredModel.in_place_of(request.model))
    token = tools_are_steered.set(True)
    try:
        yield request
    finally:
        tools_are_steered.reset(token)
