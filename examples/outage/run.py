"""Three agents work through their provider's outage, and then go on for you to steer.

The providers are mocks, so it needs no API key.

python examples/outage/run.py [PORT]
"""

import asyncio
import subprocess
import sys
import tempfile
from contextlib import aclosing, suppress
from pathlib import Path

import mock_provider
from pydantic_ai import Agent, ModelAPIError

from loopsteer.client import ChangeError, Steer, TurnInterrupted, connect
from loopsteer.client.adapters.pydantic_ai import steered
from loopsteer.events.override import FAILOVER

CLERKS = ("clerk-1", "clerk-2", "clerk-3")

clerk = Agent()
finished_on: dict[str, str | None] = {}  # the model of each clerk's last run


@clerk.tool_plain
def lookup(order: int) -> str:
    return f"looked at order {order}"


@clerk.tool_plain
def refund(order: int) -> str:
    return f"refunded order {order}"


async def work(steer: Steer, name: str) -> None:
    try:
        loop = await steer.start(name, definition="clerk", labels={"env": "demo"})
    except ChangeError as refusal:
        print(refusal, flush=True)
        return
    shown = None
    while True:
        try:
            async with steered(loop) as turn:
                result = await clerk.run("See to order 7.")
        except TurnInterrupted:
            print(f"{loop.id}: interrupted, so it drops this order", flush=True)
            continue
        except ModelAPIError:
            print(f"{loop.id}: no model that it may use has answered", flush=True)
            continue
        except ChangeError as refusal:
            print(f"{loop.id}: {refusal}", flush=True)
            return
        finished_on[name] = turn.handle.model_alias
        setting = f"{turn.mode}, {turn.handle.model_alias}, {turn.effort}"
        if (line := f"{loop.id} [{setting}] {result.output}") != shown:
            print(shown := line, flush=True)
        await asyncio.sleep(0.5)


async def all_finish_on(model: str) -> None:
    finished_on.clear()
    while any(finished_on.get(name) != model for name in CLERKS):
        await asyncio.sleep(0.1)


async def tell_the_story(steer: Steer) -> None:
    """It only switches the provider off and on. Nothing here steers an agent."""
    narrate("Three clerks take order after order. Each is shown when its setting changes.")
    await all_finish_on("balanced")
    await asyncio.sleep(2)
    async with aclosing(steer.watch()) as journal:
        failovers = (
            e.record
            async for e in journal
            if e.record.actor == FAILOVER and e.record.kind == "override"
        )
        narrate("The primary provider goes down: from now on it hangs.")
        mock_provider.healthy.clear()
        told = [await anext(failovers)]
        await all_finish_on("backup")
        narrate("Every run went on with the backup. The primary provider comes back.")
        mock_provider.healthy.set()
        while told[-1].action != "reverted":
            told.append(await anext(failovers))
    await all_finish_on("balanced")
    narrate(
        "The agents have returned by themselves. The journal tells it:",
        *(f"  {record.time:%H:%M:%S} {record.actor}: {record.reason}" for record in told),
        "They go on working until Ctrl-C. In another terminal, try:",
        "  loopsteer set clerk-1 --model backup --handover",
        "  loopsteer history clerk-1",
        "  loopsteer usage --by model",
    )


def narrate(*lines: str) -> None:
    print("", *lines, "", sep="\n", flush=True)


async def main(port: int) -> None:
    try:
        mock_provider.start(port)
    except OSError as error:
        sys.exit(f"cannot use port {port} ({error.strerror}); is the example running already?")
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as fleet:
        fleet.write(Path(__file__).with_name("fleet.toml").read_text().replace("8400", str(port)))
        fleet.flush()
        if code := subprocess.call(
            [sys.executable, "-m", "loopsteer.cli", "apply", fleet.name, "--redefine"]
        ):
            sys.exit(code)
    async with connect() as steer:
        story = asyncio.create_task(tell_the_story(steer))
        await asyncio.gather(*(work(steer, name) for name in CLERKS))
        story.cancel()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 8400))
