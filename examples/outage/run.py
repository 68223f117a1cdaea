"""Three agents at work against a mock provider, for you to steer. It needs no API key.

python examples/outage/run.py [PORT]
"""

import asyncio
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import mock_provider
from pydantic_ai import Agent

from loopsteer.client import ChangeError, Steer, TurnInterrupted, connect
from loopsteer.client.adapters.pydantic_ai import steered

clerk = Agent()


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
    while True:
        try:
            async with steered(loop) as turn:
                result = await clerk.run("See to order 7.")
        except TurnInterrupted:
            print(f"{loop.id}: interrupted, starting again", flush=True)
            continue
        except ChangeError as refusal:
            print(f"{loop.id}: {refusal}", flush=True)
            return
        setting = f"{turn.mode}, {turn.handle.model_alias}, {turn.effort}"
        print(f"{loop.id} [{setting}] {result.output}", flush=True)
        await asyncio.sleep(0.5)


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
        await asyncio.gather(*(work(steer, f"clerk-{n}") for n in (1, 2, 3)))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 8400))
