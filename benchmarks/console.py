"""The console on a large fleet: how soon each screen comes, and what open ones cost a sweep."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

from aiohttp import ClientSession
from msgspec.structs import replace

from benchmarks.measure import Row, at_most
from benchmarks.questions import _turns
from benchmarks.rig import Rig, new_rig
from benchmarks.scale import LOOPS, _fill
from loopsteer.client import Definition, Steer
from loopsteer.events.definition import Failover
from loopsteer.events.model import Price
from loopsteer.events.record import decode_record, encode
from loopsteer.events.turn import TurnStarted
from loopsteer.events.value import now
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until
from tests.harness.web import Web

CONSOLES = 50
ALLOWED = 300  # ms
_PREVIEW = "/change?reason=r&form="
SCREENS = (
    *("/", "/?selector=tenant%3Dl999", "/?mode=review", "/?model=balanced", "/?status=resting"),
    *("/?status=resting&model=misspelt", "/search?q=l999", "/search?q=nothing"),
    *("/search?q=l&mode=review", "/loops/l7", "/loops/ldeep"),
    *("/incidents", "/models", "/models?span=7d", "/overrides", "/overrides/few", "/spend"),
    *("/spend?span=7d&by=loop", "/spend?span=7d&by=label:tenant", "/definitions"),
    *("/definitions/assistant", "/proposals", "/audit", "/audit/turns", "/change/override"),
    _PREVIEW + "stop&name=l7",
    _PREVIEW + "override&name=new&all=on&effort=low&percent=100",
    _PREVIEW + "override&name=new&selector=env%3Dprod&model=fast&percent=50",
    _PREVIEW + "override&name=new&all=on&model=misspelt&percent=100",
    _PREVIEW + "override&name=few&all=on&model=fast&percent=100",
    _PREVIEW + "revert&name=few",
    _PREVIEW + "rollout&name=assistant&revision=2&percent=50",
)
_WORKING = replace(
    ASSISTANT,
    models={
        name: replace(it, price=Price(input=1, output=5)) for name, it in ASSISTANT.models.items()
    },
    fallbacks={"backup": ("fast",)},
    failover=Failover(hold=3600),
)
_past_turns = partial(_turns, each=2)  # over the last week
_WATCHED = "/", "/overrides/sweep", "/models", "/loops/l7", "/overrides"


async def _get(http: ClientSession, path: str, **headers: str) -> float:
    began = perf_counter()
    async with http.get(path, headers=headers) as response:
        page = await response.text()
    assert headers or "still being indexed" not in page, path
    return perf_counter() - began


async def screens(loops: int = LOOPS) -> AsyncIterator[Row]:
    """Every screen, with a canary, spend limits and an override, while the loops' model is down."""
    for are_working in (True, False):
        async with new_rig() as rig:
            definition = _WORKING if are_working else replace(_WORKING, idle=10)
            await _fill(rig, loops, 2, _with_open_turns if are_working else _past_turns, definition)
            rig.service()
            steer = await rig.client()
            await _make_eventful(rig, steer, definition)
            async for path, took in _timed(rig, steer):
                fleet = f"{loops:,} {'working' if are_working else 'resting'} loops"
                work = f"The screen `{path}`, with {fleet}"
                yield at_most(work, f"{took:.0f} ms", f"{ALLOWED} ms allowed", took / ALLOWED, 1)


def _with_open_turns(journal: Iterator[bytes]) -> Iterator[bytes]:
    """After a week of turns, the last of which has just ended, every loop begins one more."""
    lines = [*journal]
    yield from _turns(iter(lines), each=1)
    at = now()
    state = {"lease": 3600, "started_at": at, "expires_at": at + timedelta(hours=1)}
    for number, line in enumerate(_turns(iter(lines), each=1)):
        like = decode_record(line)
        for turn in ("last", "open") if type(like.data) is TurnStarted else ("last",):
            event = replace(like.data, **state, turn=turn, lease_id=f"c{number // 2 % 10}")
            yield encode(replace(like, id=f"{like.id}{turn}", time=at, data=event))


async def _make_eventful(rig: Rig, steer: Steer, definition: Definition) -> None:
    await steer.override("few", selector="tenant in (l1,l2)", effort="high")
    await steer.define(replace(definition, system="Be brief."), percent=10)
    await steer.await_rollout(definition.name, 900)
    for turn, loop in enumerate(range(10, 30)):
        body = b'{"turn":"t%d"' % turn
        await rig.send(f"loopsteer.cmd.turn_start.l{loop}.bench", body + b',"host":"h%d"}' % turn)
        failed = b',"outcome":"failed","failure":{"kind":"server"}}'
        await rig.send(f"loopsteer.cmd.turn_end.l{loop}.bench", body + failed)
    await steer.spend_limit("all", all=True, dollars=10_000, per="day")
    await steer.spend_limit("each", all=True, dollars=1, per="day", each_loop=True)


async def _timed(rig: Rig, steer: Steer) -> AsyncIterator[tuple[str, float]]:
    """Yields each address with its time in ms, once the index is built and the spend is counted."""

    async def are_counted() -> bool:
        return not any([it.counting async for it in steer.spend_limits()])

    incident, *_ = await until(lambda: collect(steer.incidents()))
    await collect(steer.usage())
    await until(are_counted, 900)
    web, failover = rig.start(Web(rig.folder, rig.nats.url)), incident.failovers[0]
    http = await rig.enter(ClientSession(web.url, raise_for_status=True))
    of_outage = (
        f"/incidents/{incident.id}",
        f"/overrides/{failover}",
        f"{_PREVIEW}end_failover&expires_in=900&name={failover}",
    )
    for path in (*SCREENS, *of_outage):
        yield path, median([await _get(http, path) for _ in range(5)]) * 1e3


async def consoles(loops: int = LOOPS) -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await _fill(rig, loops, records_each=1)
        rig.service()
        web, steer = rig.start(Web(rig.folder, rig.nats.url)), await rig.client()
        http, rounds = await rig.enter(ClientSession(web.url, raise_for_status=True)), count()

        async def console(number: int) -> None:
            """As console.js does."""
            await asyncio.sleep(2 * number / CONSOLES)
            while True:
                took = await _get(
                    http, _WATCHED[number % len(_WATCHED)], **{"Loopsteer-Refresh": "1"}
                )
                await asyncio.sleep(min(2 + 10 * took, 5))

        async def sweep(open_consoles: int) -> float:
            async with asyncio.TaskGroup() as group:
                watching = [group.create_task(console(n)) for n in range(open_consoles)]
                began, model = perf_counter(), ("fast", "backup")[next(rounds) % 2]
                await steer.override("sweep", all=True, model=model, wait=900)
                took = perf_counter() - began
                for task in watching:
                    task.cancel()
            return took

        await sweep(0)
        await collect(steer.log(types="override"))  # so that the index is built
        # In this order, whatever drifts as the journal grows falls on both sides alike.
        first, *watched, last = [await sweep(n) for n in (0, CONSOLES, CONSOLES, 0)]
        ours, alone = sum(watched) / 2, (first + last) / 2
        yield at_most(
            f"An override under {CONSOLES} open consoles, against none, with {loops:,} loops",
            f"{ours:.1f} s",
            f"{alone:.1f} s",
            ours / alone,
            1.1,
        )
