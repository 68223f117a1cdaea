"""What grows with the fleet, the history and the turns, and what must not."""

import subprocess
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple
from uuid import uuid4

import psutil
from msgspec.structs import replace

from benchmarks.measure import (
    Row,
    alternating,
    at_least,
    at_most,
    cpu_of,
    latency,
    megabytes_of,
    rate,
)
from benchmarks.rig import Rig, new_rig
from loopsteer.client import ChangeEffort, ChangeModel, Definition
from loopsteer.events.record import digest, encode
from tests.harness.processes import LOOPSTEER, NEWEST_NATS, Nats, loopsteer
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until
from tests.harness.world import World

LOOPS, FEW = 100_000, 1000
TURNS = 12_000  # more than a replica remembers


class Boot(NamedTuple):
    seconds: float
    cpu: float  # µs a record
    megabytes: float
    first_deep: float = 0  # ms
    first_shallow: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu:.1f} µs CPU"


async def journal_size() -> AsyncIterator[Row]:
    async with new_rig() as large, new_rig() as small:
        records = await _fill(large, LOOPS)
        await _fill(small, LOOPS // 10)

        first = large.service()  # which reads it all, and leaves a snapshot
        first.wait_for("snapshot written").kill()

        async def replica() -> Boot:
            began, service = perf_counter(), large.service()
            boot = perf_counter() - began, cpu_of(service.pid) / records * 1e6
            await large.change(0)  # so that neither of the two pays for a cold process
            firsts = [await _milliseconds(large, loop) for loop in ("deep", "shallow")]
            loopsteer("ls", "--mode", "review", url=large.nats.url)  # which unpacks every loop
            megabytes = megabytes_of(service.pid)
            service.kill()
            return Boot(*boot, megabytes, *firsts)

        async def bare() -> Boot:
            began, follower = perf_counter(), large.peer("follower")
            boot = Boot(
                perf_counter() - began,
                cpu_of(follower.pid) / records * 1e6,
                megabytes_of(follower.pid),
            )
            follower.kill()
            return boot

        ours, theirs = (await alternating({"ours": replica, "bare": bare})).values()
        yield at_least(
            "A new replica on 1M records, against a bare follower",
            ours,
            theirs,
            theirs.seconds / ours.seconds,
            4,
        )
        yield at_most(
            "Its memory, with 100,000 loops",
            f"{ours.megabytes:.0f} MB",
            "400 MB allowed",
            ours.megabytes / 400,
            1,
        )
        firsts = f"{ours.first_deep:.2f} ms", f"{ours.first_shallow:.2f} ms"
        yield at_most(
            "First command at 100,000 records, against 10",
            *firsts,
            ours.first_deep / ours.first_shallow,
            10,
        )

        big, little = large.service(), small.service()
        for rig in (large, small):
            loopsteer("ls", "--mode", "review", url=rig.nats.url)
        for command in ("history", "explain"):
            lines = await alternating(
                {loop: partial(_first_line, large, command, loop) for loop in ("ldeep", "lshallow")}
            )
            deep, short = (took.seconds for took in lines.values())
            work = f"The first line of {command} at 100,000 records, against 10"
            yield at_most(work, f"{deep:.2f} s", f"{short:.2f} s", deep / short, 1.3)
        sizes = megabytes_of(big.pid), megabytes_of(little.pid)
        times = await alternating(
            {
                "many": lambda: latency(large.change, FEW, LOOPS, big.pid),
                "few": lambda: latency(small.change, FEW, LOOPS // 10, little.pid),
                "deep": lambda: latency(lambda _: large.change("deep"), FEW, 1, big.pid),
                "less deep": lambda: latency(lambda _: small.change("deep"), FEW, 1, little.pid),
            }
        )
        for what, more, less in (
            ("loops", "many", "few"),
            ("records of its loop", "deep", "less deep"),
        ):
            work = f"A command at 100,000 {what}, against 10,000"
            yield at_most(work, times[more], times[less], times[more].p50 / times[less].p50, 1.3)
        yield at_most(
            "Memory at 100,000 loops, against 10,000",
            *(f"{mb:.0f} MB" for mb in sizes),
            sizes[0] / sizes[1],
            10,
        )


async def audit_memory() -> AsyncIterator[Row]:
    peaks = []
    for records in (1_000_000, 100_000):
        async with new_rig() as rig:
            await _fill(rig, 1000, records // 1000)
            rig.service()
            export = rig.folder / "again.jsonl"
            peaks.append(
                [
                    _peak(export, "export", "--server", rig.nats.url),
                    _peak(rig.folder / "said", "verify", export),
                ]
            )
    for name, many, few in zip(("export", "verify"), *peaks, strict=True):
        yield at_most(
            f"Memory of {name} at 1M records, against 100,000",
            f"{many:.0f} MB",
            f"{few:.0f} MB",
            many / few,
            1.1,
        )


async def turn_memory() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service, numbers, sizes = rig.service(), count(), []
        await rig.start_loops(1000)

        async def turn(loop: int) -> None:
            body = b'{"turn":"%032d"' % next(numbers)
            await rig.send(f"loopsteer.cmd.turn_start.l{loop}.bench", body + b"}")
            await rig.send(f"loopsteer.cmd.turn_end.l{loop}.bench", body + b',"outcome":"done"}')

        for turns in (TURNS, 9 * TURNS):
            await rate(turn, turns, 1000)
            sizes.append(megabytes_of(service.pid))
        few, many = sizes
        yield at_most(
            "Memory after 120,000 turns, against 12,000",
            f"{many:.0f} MB",
            f"{few:.0f} MB",
            many / few,
            1.1,
        )


async def _milliseconds(rig: Rig, loop: str) -> float:
    began = perf_counter()
    await rig.change(loop)
    return (perf_counter() - began) * 1e3


async def _first_line(rig: Rig, *command: str) -> Boot:
    began, line = perf_counter(), [*LOOPSTEER, *command, "--server", rig.nats.url]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline()
        took = perf_counter() - began
        process.kill()
    return Boot(took, 0, 0)


async def _fill(
    rig: Rig,
    loops: int,
    records_each: int = 9,
    turns: Callable[[Iterator[bytes]], Iterator[bytes]] | None = None,
    definition: Definition = ASSISTANT,
) -> int:
    """Restores a made-up journal, through a server that does not sync. Returns its length."""
    export = rig.folder / "export.jsonl"
    with export.open("wb") as file:
        lines = _journal(loops, records_each, definition)
        total = sum(bool(file.write(line + b"\n")) for line in lines)
    options: list[object] = []
    if turns:
        options = ["--turns", file_of_turns := rig.folder / "turns.jsonl"]
        with file_of_turns.open("wb") as file, export.open("rb") as journal:
            file.writelines(line + b"\n" for line in turns(map(bytes.strip, journal)))
    rig.nats.stop()
    config = (rig.folder / "nats/nats.conf").read_text()
    quick = rig.start(Nats(rig.folder / "nats", program=NEWEST_NATS))
    loopsteer("restore", export, *options, url=quick.url, check=True, timeout=900)
    quick.stop()
    (rig.folder / "nats/nats.conf").write_text(config)
    rig.nats.start()
    await until(lambda: rig.connection.stats["reconnects"] and rig.connection.is_connected)
    return total


def _journal(loops: int, records_each: int, definition: Definition) -> Iterator[bytes]:
    """Each loop has labels of its own. Of two more, one has `loops` records and one has 10."""
    world = World(definition)
    world.start()
    for item in (
        ChangeEffort("low"),
        ChangeModel("fast"),
        ChangeModel("backup"),
        ChangeModel("balanced"),
    ):
        world.change(item)
    yield world.lines[0]
    started, *changes = world.records["loop.a"]
    lengths = {f"l{n}": records_each for n in range(loops)} | {"ldeep": loops, "lshallow": 10}
    digests: dict[str, str] = {}
    for version in range(1, max(lengths.values()) + 1):
        lengths = {name: length for name, length in lengths.items() if length >= version}
        for name in lengths:
            like = changes[version % len(changes)]
            if version == 1:
                like = replace(
                    started, data=replace(started.data, labels={"env": "prod", "tenant": name})
                )
            ids = {
                "id": f"loop.{name}.{version}",
                "commandid": uuid4().hex,
                "commandhash": uuid4().hex * 2,
            }
            line = encode(
                replace(like, **ids, subject=name, version=version, prev=digests.get(name))
            )
            digests[name] = digest(line)
            yield line


def _peak(output: Path, *arguments: object) -> float:
    with (
        output.open("wb") as file,
        subprocess.Popen([*LOOPSTEER, *map(str, arguments)], stdout=file) as process,
    ):
        peak = 0.0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, megabytes_of(process.pid))
            sleep(0.02)
    assert process.returncode == 0
    return peak
