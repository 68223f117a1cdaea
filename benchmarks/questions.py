"""Questions about a large fleet: how soon they are answered, and what they cost a command."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from statistics import median
from time import perf_counter

from msgspec.structs import replace

from benchmarks.measure import ROUNDS, Row, at_most
from benchmarks.rig import new_rig
from benchmarks.scale import LOOPS, _fill
from loopsteer.events.record import TYPES, decode_record, digest, encode
from loopsteer.events.turn import TurnEnded, TurnStarted
from loopsteer.events.value import now
from tests.harness.processes import loopsteer

TURNS_EACH = 10
QUESTIONS = (
    "usage --by label:env --by model --since 7d",
    "usage --by day --since 7d -l env=prod",
    "log",
    "log -l tenant=l77 --type started",
    "turns",
    "turns --outcome failed --since 1d -l env=prod",
    "ls -l tenant=l77",
    "ls --mode review",
)


async def questions() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await _fill(rig, LOOPS, 2, _turns)
        rig.service()

        async def ask(question: str) -> float:
            began = perf_counter()
            words = question.split()
            await asyncio.to_thread(loopsteer, *words, url=rig.nats.url, check=True, timeout=900)
            return perf_counter() - began

        await ask("usage")  # builds the ledger
        await rig.change("shallow")
        slowest = 0.0
        for question in QUESTIONS:
            took = median([await ask(question) for _ in range(ROUNDS)])
            yield at_most(f"loopsteer {question}", f"{took:.2f} s", "1 s allowed", took, 1)
            asking = asyncio.create_task(ask(question))
            while not asking.done():
                began = perf_counter()
                await rig.change("shallow")
                slowest = max(slowest, perf_counter() - began)
                await asyncio.sleep(0.005)
        work = "The slowest command beside any of them"
        yield at_most(work, f"{slowest * 1e3:.0f} ms", "50 ms allowed", slowest / 0.05, 1)


def _turns(journal: Iterator[bytes], each: int = TURNS_EACH) -> Iterator[bytes]:
    """Each loop's turns, on its second version, spread over a week."""
    pins = [(r, digest(line)) for line in journal if (r := decode_record(line)).version == 2]
    total, first = len(pins) * each, now() - timedelta(days=6.9)
    for number in range(total):
        (like, pin), at = pins[number % len(pins)], first + timedelta(days=6.8 * number / total)
        state = {"turn": f"{number:032x}", "version": 2, "record_hash": pin, "lease": 30.0}
        state |= {"started_at": at, "expires_at": at, "stale": False}
        usage = {"input_tokens": 900 + number % 97, "output_tokens": 80}
        outcome = "done" if number % 50 else "failed"
        ended = TurnEnded(**state, outcome=outcome, ended_at=at, usage=usage, cost=0.003)
        for event in (TurnStarted(**state), ended):
            id = f"turn.{like.subject}.{number}{type(event).__name__}"
            yield encode(
                replace(like, id=id, type=TYPES[type(event)], time=at, prev=None, data=event)
            )
