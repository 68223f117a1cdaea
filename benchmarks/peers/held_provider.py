"""The mock that can hold its streams open, in a process of its own."""

import uvloop

from tests.harness.held_llm import held_llm


async def main() -> None:
    async with held_llm() as (url, release):
        print("ready", url, flush=True)
        await release.wait()


uvloop.run(main())
