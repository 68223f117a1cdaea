"""A parent starts two workers on different harnesses.

First: loopsteer apply examples/workers.toml
"""

import asyncio

from loopsteer.client import RuntimeChoice, connect

CHOICES = {
    "worker-1": RuntimeChoice(catalog="workers", harness="claude", alias="balanced", effort="high"),
    "worker-2": RuntimeChoice(catalog="workers", harness="codex"),
}


async def main() -> None:
    async with connect() as steer:
        for name, choice in CHOICES.items():
            worker = await steer.start(name, definition="worker", runtime=choice)
            runtime = worker.runtime
            assert runtime is not None
            print(name, "runs on", runtime.agent_harness, runtime.target_alias or "(its own model)")


if __name__ == "__main__":
    asyncio.run(main())
