"""A refund desk. The agent looks orders up by itself, and asks a person before it refunds one."""

from fastapi import FastAPI
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt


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
    ChatOpenAI(model="mock-large", base_url="http://127.0.0.1:8410/primary/v1", api_key="none"),
    system_prompt="You handle refunds.",
    tools=[lookup, refund],
    checkpointer=InMemorySaver(),
)
app = FastAPI()


async def run(thread: str, step: dict | Command) -> dict:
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
