"""A provider dies for a minute under 100,000 working agents. `AGENTS` gives another number."""

import asyncio
import json
import os
import re
import subprocess
from array import array
from collections import Counter
from collections.abc import AsyncIterator
from statistics import median, quantiles
from time import time

from benchmarks.measure import Row, at_most, cpu_of
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Steer
from tests.harness.processes import LOOPSTEER, Process, clean_environment, loopsteer
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import until

AGENTS, CLIENTS = int(os.environ.get("AGENTS", 100_000)), 10
WELL, OUTAGE = 100, 60  # seconds


async def working_agents() -> AsyncIterator[Row]:
    async with new_rig() as rig:
        service, steer = rig.service(), await rig.client()
        await steer.define(WITH_FALLBACKS)
        clients = [rig.peer("workers", rig.folder, n, AGENTS // CLIENTS) for n in range(CLIENTS)]
        await until(lambda: all("started" in client.output for client in clients), 1200)
        before, dies_at = await rig.head(), time() + WELL
        (draft := rig.folder / "draft").write_text(json.dumps([dies_at, dies_at + OUTAGE]))
        draft.replace(rig.folder / "outage")
        await asyncio.sleep(WELL)
        sides = [service.pid], [client.pid for client in clients], [rig.nats.pid]
        cpu = [cpu_of(*pids) for pids in sides]
        await asyncio.sleep(OUTAGE)
        busy = [(cpu_of(*pids) - was) / OUTAGE for pids, was in zip(sides, cpu, strict=True)]
        counts, waits = await _counts(clients, "so far"), array("f")
        for number in range(CLIENTS):
            waits.frombytes((rig.folder / f"waits{number}").read_bytes())

        work = f"A provider dies for {OUTAGE} s under {AGENTS:,} working agents"
        wasted, p99 = counts["to the dead"], quantiles(waits, n=100)[98]
        yield at_most(f"{work}: requests to it after 3 s", wasted, "500 allowed", wasted / 500, 1)
        ours = f"{p99:.2f} s; the median is {median(waits):.2f} s"
        yield at_most("The 99th percentile of a wait for loopsteer", ours, "0.5 s", p99 / 0.5, 1)
        ours = "service {:.2f}, clients {:.2f}, NATS {:.2f}".format(*busy)
        yield Row("Cores in use during that minute", ours, "", "", "", None)
        yield _unbroken("Failed runs and stale turns, until it recovers", counts)
        await _come_back(steer, before)
        (rig.folder / "over").touch()
        yield _unbroken("The same, until the fleet is back", await _counts(clients, "in all"))
        for client in clients:
            client.kill()
        records = await rig.head() - before
        yield at_most("The journal's records, there and back", records, "20", records / 20, 1)
        yield await asyncio.to_thread(_proof, rig, service)


async def _come_back(steer: Steer, before: int) -> None:
    async with asyncio.timeout(900):
        async for entry in steer.watch(after=before):
            if entry.record.action == "reverted":
                return


async def _counts(clients: list[Process], when: str) -> Counter[str]:
    await until(lambda: all(when in client.output for client in clients), 120)
    said = (re.findall(f"counted (.*) {when}", client.output)[0] for client in clients)
    return sum((Counter(json.loads(text)) for text in said), Counter[str]())


def _unbroken(work: str, counts: Counter[str]) -> Row:
    ours = f"{counts['failed']:,} and {counts['stale']:,}, in {counts['runs']:,} runs"
    return Row(work, ours, "", "", "0", not (counts["failed"] or counts["stale"]))


def _proof(rig: Rig, service: Process) -> Row:
    """Exports both streams, stops the servers, and asks why one turn ran on the backup."""
    turns, journal = rig.folder / "turns.jsonl", rig.folder / "journal.jsonl"
    for file, options in ((turns, ["--turns"]), (journal, [])):
        with file.open("wb") as out:
            env = clean_environment(NATS_URL=rig.nats.url)
            subprocess.run([*LOOPSTEER, "export", *options], stdout=out, env=env, check=True)
    service.kill()
    rig.nats.kill()
    with turns.open("rb") as lines:
        one = json.loads(next(line for line in lines if b'"diverted_by"' in line))
    verified = loopsteer("verify", journal, "--turns", turns, timeout=900)
    options = "--turn", one["data"]["turn"], "--export", journal, "--turns", turns
    explained = loopsteer("explain", one["subject"], *options, timeout=900)
    proved = re.search(r"for ([\d,]+ turns) that began diverted", verified.stdout)
    is_met = bool(proved) and "was failing" in explained.stdout
    ours = f"{proved[1]} proved" if proved else verified.stderr
    return Row("Offline, `verify` and `explain --turn` say why", ours, "", "", "", is_met)
