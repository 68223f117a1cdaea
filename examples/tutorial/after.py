"""A refund desk. The agent looks orders up by itself, and asks a person before it refunds one."""

from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from langchain.agents import create_agent
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from loopsteer.client import SpendLimitExceeded, connect
from loopsteer.client.adapters.langchain import SteeredModel, Steering, steered


@tool
def lookup(order: int) -> str:
    """Says where an order is."""
    return f"Order {order} is on its way."


@tool
def refund(order: int) -> str:
    """Pays an order back."""
    if not interrupt(f"Refund order {order}?"):
        return f"The refund of order {order} was declined."
    return f"Order {order} is refunded."


agent = create_agent(
    SteeredModel(),
    middleware=[Steering()],
    tools=[lookup, refund],
    checkpointer=InMemorySaver(),
)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with connect() as app.state.steer:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(SpendLimitExceeded)
async def too_dear(request, refusal: SpendLimitExceeded):
    return JSONResponse({"error": str(refusal)}, 429)


async def run(thread: str, step: dict | Command) -> dict:
    loop = await app.state.steer.start(key=thread, definition="refunds")
    async with steered(loop):
        state = await agent.ainvoke(step, {"configurable": {"thread_id": thread}})
    if pauses := state.get("__interrupt__"):
        return {"approve": pauses[0].value}
    last = state["messages"][-1]
    return {"answer": last.text, "model": last.response_metadata["model_name"]}


@app.post("/{thread}/say")
async def say(thread: str, text: str) -> dict:
    return await run(thread, {"messages": [text]})


@app.post("/{thread}/approve")
async def approve(thread: str, yes: bool = True) -> dict:
    return await run(thread, Command(resume=yes))
