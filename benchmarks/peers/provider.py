"""The tests' mock provider, in a process of its own, so that its CPU is not the agent's."""

import asyncio

from tests.harness.llm import MockLlm


async def main() -> None:
    async with MockLlm() as llm:
        print("ready", llm.url, flush=True)
        while True:
            await asyncio.sleep(1)
            llm.requests.clear()


asyncio.run(main())
