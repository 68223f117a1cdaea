"""What finished conversations cost a replica and a client. CONVERSATIONS sets how many rest."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from benchmarks.measure import Row, at_most
from benchmarks.peers.chat import converse
from benchmarks.rig import Rig, new_rig
from loopsteer.client import connect
from loopsteer.events.record import Record, digest, encode
from loopsteer.events.subjects import Subjects, loop_for
from loopsteer.events.turn_ids import new_turn_id
from loopsteer.events.value import now
from loopsteer.services.jetstream.bundles import BUNDLE, pack
from loopsteer.services.jetstream.stream import Stream
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from tests.harness.processes import NEWEST_NATS, Nats, Service
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until

RESTING = int(os.environ.get("CONVERSATIONS", "1000000"))
AWAKE = 10_000
_AT_ONCE = 250  # conversations, whose turn records make one bundle


async def resting_conversations() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        await fill(rig)
        yield await first_replica(rig)
        async for row in next_replica(rig):
            yield row


async def fill(rig: Rig) -> None:
    """Has one real conversation, and stores copies of its records. NATS does not sync meanwhile."""
    rig.nats.stop()
    config = (rig.folder / "nats/nats.conf").read_text()
    quick = rig.start(Nats(rig.folder / "nats", program=NEWEST_NATS))
    service = rig.start(Service(rig.folder, quick.url))
    async with connect(quick.url, actor="chat-app") as steer:
        await steer.define(ASSISTANT)
        await converse(steer, "model")
    async with connect(quick.url, actor="bench") as steer:
        entries = await collect(steer.journal()) + await collect(steer.journal(turns=True))
    service.stop()
    async with Link.open(Endpoint(server=quick.url)) as link:
        records, subjects = [entry.record for entry in entries], Subjects()
        copies = _copies(*(it for it in records if it.kind in ("loop", "turn")))
        while batch := [*islice(copies, _AT_ONCE)]:
            *most, last = ((subjects.journal(f"loop.{name}"), start) for name, start, _ in batch)
            for message in most:
                link.publish(*message)
            bundle = pack(subjects, [record for *_, turn in batch for record in turn])
            for subject, data in last, (subjects.turns(BUNDLE), bundle):
                assert b"error" not in await link.request(subject, data, 60)
        await link.request(subjects.of(records[-1]), entries[-1].stored, 60)  # the lease's end
        journal = await Stream(link, subjects.journal_stream).info()
        assert journal.state.messages == RESTING + AWAKE + 2
    quick.stop()
    (rig.folder / "nats/nats.conf").write_text(config)
    rig.nats.start()


async def first_replica(rig: Rig) -> Row:
    began, service = perf_counter(), Service(rig.folder, rig.nats.url)
    try:
        took = service.launch().wait_for('"ready"', 900) and perf_counter() - began
        peak = _peak_megabytes(service.wait_for("snapshot written", 300).pid)
    finally:
        service.kill()
    work = f"A replica that reads {RESTING:,} resting conversations with no snapshot: most memory"
    return at_most(work, f"{peak:.0f} MB, ready in {took:.0f} s", "500 MB allowed", peak / 500, 1)


async def next_replica(rig: Rig) -> AsyncIterator[Row]:
    began, service = perf_counter(), rig.service()
    took, steer = perf_counter() - began, await rig.client()
    yield at_most("The next replica is ready", f"{took:.1f} s", "10 s allowed", took / 10, 1)

    began = perf_counter()
    awake = len(await collect(steer.loops()))
    yield Row(f"It lists the {awake:,} that are awake", _since(began), "", "-", "-", None)
    began = perf_counter()
    report = (await steer.override("inc", all=True, model="backup", wait=120)).override
    assert (report.applied, report.resting) == (awake, RESTING + AWAKE + 1 - awake), report
    yield Row("It applies an override, and counts the rest", _since(began), "", "-", "-", None)
    began = perf_counter()
    async with (await steer.controller(key="0")).turn() as turn:
        assert turn.handle.model_alias == "backup"
    yield Row("It wakes one, under that override", _since(began), "", "-", "-", None)
    peak = _peak_megabytes(service.pid)
    yield at_most("Its most memory", f"{peak:.0f} MB", "500 MB allowed", peak / 500, 1)


async def long_lived_client() -> AsyncIterator[Row]:
    """Conversations rest after 2 s, so the client has let go of most of them many times over."""
    async with new_rig() as rig:
        rig.service()
        await (await rig.client()).define(replace(ASSISTANT, idle=2))
        first, last = RESTING // 80, RESTING // 20
        client = rig.peer("chat", rig.folder / "cache", first, last - first)
        await until(lambda: not client.running, 1200)
        sizes = [map(float, it) for it in re.findall(r"holds (\S+) (\S+)", client.output)]
        for what, few, many in zip(("memory", "cache"), *sizes, strict=True):
            work = f"A client's {what} after {last:,} conversations, against {first:,}"
            yield at_most(work, f"{many:.1f} MB", f"{few:.1f} MB", many / few, 1.2)


def _copies(start: Record[Any], *turn: Record[Any]) -> Iterator[tuple[str, bytes, list[bytes]]]:
    """Each conversation's loop, its start, and its turn's records. Most are two hours old."""

    def copy(record: Record[Any], id: str, **data: object) -> bytes:
        own: dict[str, Any] = {
            "commandid": os.urandom(16).hex(),
            "commandhash": os.urandom(32).hex(),
        }
        event = replace(record.data, **data)
        return encode(replace(record, **own, id=id, subject=name, time=time, data=event))

    for number in range(RESTING + AWAKE):
        name, time = loop_for(str(number)), now() - timedelta(hours=2 * (number < RESTING))
        stored = copy(start, f"loop.{name}.1", labels={"env": "prod", "user": str(number)})
        pin = {"turn": new_turn_id(), "record_hash": digest(stored), "started_at": time}
        ends = {}, {"ended_at": time}
        ids = (f"turn.{name}.{os.urandom(12).hex()}" for _ in turn)
        yield (
            name,
            stored,
            [copy(*it[:2], **pin, **it[2]) for it in zip(turn, ids, ends, strict=True)],
        )


def _peak_megabytes(pid: int) -> float:
    """The most that the process has ever had resident, which Linux keeps."""
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def _since(began: float) -> str:
    return f"{perf_counter() - began:.3f} s"
