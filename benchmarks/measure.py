"""One load generator for every side, and the arithmetic on what it measures."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from statistics import median, quantiles
from time import perf_counter, process_time
from typing import NamedTuple, TypeVar

import psutil

T = TypeVar("T", bound=tuple[float, ...])

ROUNDS, IN_FLIGHT = 5, 64

Operation = Callable[[int], Awaitable[object]]  # on the loop of that number


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool | None  # None with no target


class Rate(NamedTuple):
    per_second: float
    cpu: float  # Python's, in µs an operation

    def __str__(self) -> str:
        return f"{self.per_second:,.0f}/s, {self.cpu:.0f} µs CPU"


class Latency(NamedTuple):
    p50: float  # ms
    p99: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.p50:.2f} ms, {self.cpu:.0f} µs CPU"


def at_least(work: str, ours: object, theirs: object, ratio: float, target: float) -> Row:
    return Row(work, str(ours), str(theirs), f"{ratio:.2f}", f"≥ {target:g}", ratio >= target)


def at_most(work: str, ours: object, theirs: object, ratio: float, target: float) -> Row:
    return Row(work, str(ours), str(theirs), f"{ratio:.2f}", f"≤ {target:g}", ratio <= target)


def cpu_of(*pids: int) -> float:
    """Of these processes; with none, of this one."""
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids) if pids else process_time()


def megabytes_of(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


async def alternating(
    sides: Mapping[str, Callable[[], Awaitable[T]]], times: int = ROUNDS
) -> dict[str, T]:
    """Runs the sides in turn, and gives each figure's median."""
    rounds = [{name: await side() for name, side in sides.items()} for _ in range(times)]
    return {
        name: type(first)(*map(median, zip(*(found[name] for found in rounds), strict=True)))
        for name, first in rounds[0].items()
    }


async def rate(
    operation: Operation, count: int, loops: int, *pids: int, callers: int = IN_FLIGHT
) -> Rate:
    """Each caller has loops of its own, so the load causes no conflicts by itself."""

    async def call(caller: int) -> None:
        own = range(caller, loops, callers)
        for number in range(len(range(caller, count, callers))):
            await operation(own[number % len(own)])

    began, cpu = perf_counter(), cpu_of(*pids)
    await asyncio.gather(*map(call, range(callers)))
    return Rate(count / (perf_counter() - began), (cpu_of(*pids) - cpu) / count * 1e6)


async def latency(operation: Operation, count: int, loops: int, *pids: int) -> Latency:
    """An operation that has more to do after what is timed returns when that ended."""
    times, cpu = [], cpu_of(*pids)
    for number in range(count):
        began = perf_counter()
        ended = await operation(number * 7919 % loops)
        times.append(((ended if isinstance(ended, float) else perf_counter()) - began) * 1e3)
    return Latency(median(times), quantiles(times, n=100)[98], (cpu_of(*pids) - cpu) / count * 1e6)
