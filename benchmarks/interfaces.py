"""Every feature through every interface, on a small fleet and on a large one of another shape.

The large one has many definitions with long prompts, keyed loops with many labels, and overrides
that stand. No other benchmark has any of these.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from inspect import isawaitable
from itertools import count
from statistics import median
from time import perf_counter
from typing import Any

from aiohttp import ClientSession
from msgspec.structs import replace

from benchmarks.features import Feature, everyday
from benchmarks.measure import Row, rate
from benchmarks.oversight import Oversight
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Steer, blocking
from loopsteer.events.model import Price
from tests.harness.processes import loopsteer
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect
from tests.harness.web import Web

SIZES, TIMES = (300, int(os.environ.get("LOOPS", 30_000))), 3
LOOPS_A_DEFINITION, TEAMS, OVERRIDES = 100, 100, 20
_MODELS = {
    name: replace(it, price=Price(input=3, output=15)) for name, it in ASSISTANT.models.items()
}
PRICED = replace(ASSISTANT, models=_MODELS)
_numbers = count()

Use = Callable[[int], Awaitable[Feature]]  # prepares the use with that number
Way = Callable[[Feature], Awaitable[None]]


async def interfaces() -> AsyncIterator[Row]:
    small, large = [await _times(size) for size in SIZES]
    for name in small:
        few, many = (
            " / ".join(f"{ms:,.1f}" if ms else "-" for ms in of[name]) for of in (small, large)
        )
        pairs = zip(large[name], small[name], strict=True)
        growth = max(big / little for big, little in pairs if big and little)
        yield Row(name, f"{many} ms", f"{few} ms", f"{growth:.1f}", "-", None)


async def _times(loops: int) -> dict[str, list[float | None]]:
    """In ms: over NATS, from async and blocking Python, over HTTP, and from the command line."""
    async with new_rig() as rig:
        rig.service()
        await _populate(rig, steer := await rig.client(), loops)
        web = rig.start(Web(rig.folder, rig.nats.url, "--actor", rig.actor))
        http = await rig.enter(ClientSession(f"{web.url}/v1/", raise_for_status=True))
        with blocking.connect(rig.nats.url, actor=rig.actor) as plain:
            ways: list[tuple[str, Way]] = [
                ("subject", partial(_over_nats, rig)),
                ("python", partial(_awaited, steer, await steer.controller("l1"))),
                ("python", partial(asyncio.to_thread, _blocking, plain, plain.controller("l1"))),
                ("path", partial(_over_http, http)),
                ("cli", partial(asyncio.to_thread, _from_the_command_line, rig)),
            ]

            async def each(uses: dict[str, Use]) -> dict[str, list[float | None]]:
                return {name: [await _time(uses[name], *way) for way in ways] for name in uses}

            times = await each({name: partial(_everyday, name) for name, _ in everyday(0)})
            return times | await each(await Oversight(rig, steer).begin(loops))


async def _everyday(name: str, number: int) -> Feature:
    return dict(everyday(number))[name]


async def _time(use: Use, words: str, way: Way) -> float | None:
    """None if the feature has no such `words`."""
    times = []
    for _ in range(TIMES):
        feature, began = await use(next(_numbers)), perf_counter()
        if getattr(feature, words) is None:
            return None
        await way(feature)
        times.append((perf_counter() - began) * 1e3)
    return median(times)


async def _populate(rig: Rig, steer: Steer, loops: int) -> None:
    definitions = loops // LOOPS_A_DEFINITION
    for number in range(definitions):
        await steer.define(replace(PRICED, name=f"d{number}", system="Be exact. " * 400))

    async def converse(number: int) -> None:
        labels = {f"key{k}": f"value{number % (k + 2)}" for k in range(10)}
        labels |= {"team": f"t{number % TEAMS}", "user": f"u{number}"}
        usage = {"input_tokens": number, "output_tokens": 50}
        for verb, body in (
            ("start", {"definition": f"d{number % definitions}", "labels": labels, "keyed": True}),
            ("turn_start", {"turn": "t"}),
            ("turn_end", {"turn": "t", "outcome": "done", "usage": usage}),
        ):
            await rig.send(f"loopsteer.cmd.{verb}.l{number}.bench", json.dumps(body).encode())

    await rate(converse, loops, loops)
    await steer.define(replace(PRICED, name="d0", system="Be brief."), percent=5)
    for team in range(50, 50 + OVERRIDES):
        await steer.override(f"o{team}", labels={"team": f"t{team}"}, effort="high")
    await steer.await_override(f"o{team}")
    await collect(steer.log(types="override"))  # so that the index is built


async def _all_pages(ask: Callable[[dict[str, Any]], Awaitable[Any]], body: dict[str, Any]) -> None:
    while True:
        reply = await ask(body)
        assert reply["ok"], reply
        if reply.get("next") is None:
            return
        body = body | {"after": reply["next"]}


async def _over_nats(rig: Rig, feature: Feature) -> None:
    async def ask(body: dict[str, Any]) -> Any:
        subject = f"loopsteer.{feature.subject}"
        reply = await rig.connection.request(subject, json.dumps(body).encode(), 30)
        return json.loads(reply.data)

    await _all_pages(ask, feature.body)


async def _over_http(http: ClientSession, feature: Feature) -> None:
    async def ask(body: dict[str, Any]) -> Any:
        if feature.subject.startswith("cmd."):
            return await (await http.post(feature.path, json=body)).json()
        return await (await http.get(feature.path, params=body)).json()

    await _all_pages(ask, feature.body)


async def _awaited(steer: Steer, loop: Any, feature: Feature) -> None:
    result = feature.python(steer, loop)
    await (result if isawaitable(result) else collect(result))


def _blocking(steer: Any, loop: Any, feature: Feature) -> None:
    if isinstance(result := feature.python(steer, loop), Iterator):
        list(result)


def _from_the_command_line(rig: Rig, feature: Feature) -> None:
    words = *feature.cli.split(), "--actor", rig.actor
    # With a timeout, Python polls for the exit every 50 ms, which would round the time up.
    loopsteer(*words, url=rig.nats.url, check=True, timeout=None)
