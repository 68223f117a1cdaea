"""A provider dies under 200 agents in 4 processes: how soon they leave it, and what that costs."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import time
from typing import Any, NamedTuple

from benchmarks.measure import Row, at_most
from benchmarks.rig import Rig, new_rig
from loopsteer.client import Definition, Model
from loopsteer.events.value import now
from tests.harness.fleet import HANG, OUTAGES, PROCESSES, STEPS, Drill, Fleet, Provider
from tests.harness.processes import ROOT, Process, start_together
from tests.harness.waiting import until

AGENTS = 200
HOLD, WATCHED = 30, 4  # seconds: the default hold, and how much of it is watched for requests
OUTAGE = 10  # seconds, beside the Router
ROUTER_PYTHON = ROOT / "build/litellm/bin/python"


async def leaving_a_provider() -> AsyncIterator[Row]:
    """The clock starts at the first failure that is possible, which is before any evidence."""
    with TemporaryDirectory() as folder, Fleet(Path(folder), AGENTS) as fleet:
        for outage, kills in (*((outage, False) for outage in OUTAGES), ("503", True)):
            async with fleet.drill(outage, HOLD) as drill:
                await until(lambda: len(drill.primary.asked_at) >= AGENTS // 2)
                drill.primary.fail(outage)
                began = now() + timedelta(seconds=HANG * (outage == "hang"))
                if kills:
                    await until(lambda: drill.backup.asked_at)
                    fleet.replicas[0].kill()
                await drill.each_override(lambda report: report.active)
                await asyncio.sleep(WATCHED)
                records = [record for [record] in (await drill.failovers()).values()]
                set_in = (max(record.time for record in records) - began).total_seconds()
                quiet_in = await _last_request(drill) - min(record.time for record in records)
                broken = sum("error" in run or run["tools"] != STEPS for run in drill.lines())
            worst = max(set_in, quiet := max(quiet_in.total_seconds(), 0))
            work = f"200 agents leave a provider: {outage}{', and a replica killed' * kills}"
            ours = f"override in {set_in:.2f} s, quiet {quiet:.2f} s later, {broken} runs failed"
            row = at_most(work, ours, "2 s allowed for each", worst / 2, 1)
            yield row._replace(met=row.met and not broken)


async def _last_request(drill: Drill) -> datetime:
    """A provider does not see a connection that it refuses, but the turn that tried it ends."""
    refused = [
        turn.ended_at
        for line in drill.lines("started")
        async for turn in drill.steer.turns(line["started"])
        if turn.failure and turn.failure.kind == "connection"
    ]
    return max(drill.primary.asked_at + refused)


class Cost(NamedTuple):
    failed: int
    wasted: int
    delay: float  # ms
    cpu: float  # ms


async def beside_litellm() -> AsyncIterator[Row]:
    """40 calls a second meet a 503. The mocks answer at once, so a call's time is all delay."""
    async with new_rig() as rig:
        rig.service()
        ours, usual, tuned = [await _cost(rig, side) for side in ("steered", "defaults", "tuned")]
    for work, figure, unit in (
        ("Failed calls", "failed", "{}"),
        ("Requests wasted on the dead provider", "wasted", "{}"),
        ("A call's mean time", "delay", "{:.1f} ms"),
        ("CPU that the caller adds to a good call", "cpu", "{:.2f} ms"),
    ):
        own, *others = (getattr(side, figure) for side in (ours, usual, tuned))
        work += f" in a {OUTAGE} s outage" * (figure != "cpu") + ", against LiteLLM's Router"
        theirs = "{} by default, {} at its best settings".format(*map(unit.format, others))
        if figure == "failed":
            yield Row(work, str(own), theirs, "", "0", own == 0)
        else:
            yield at_most(work, unit.format(own), theirs, own / min(others), 0.5)


async def _cost(rig: Rig, side: str) -> Cost:
    async with Provider(steps=0) as primary, Provider(steps=0) as backup:
        if side == "steered":
            models = {
                name: Model(provider="openai", api_format="openai", name=name, base_url=it.url)
                for name, it in (("primary", primary), ("backup", backup))
            }
            fallbacks = {"primary": ["backup"]}
            await (await rig.client()).define(
                Definition(name=side, model="primary", models=models, fallbacks=fallbacks)
            )
        python = sys.executable if side == "steered" else ROUTER_PYTHON
        program = python, "-m", "benchmarks.peers.callers", side
        env, orders = {"NATS_URL": rig.nats.url}, rig.folder / side
        callers = [
            Process(
                [*program, n, primary.url, backup.url, orders],
                rig.folder / f"{side}{n}.log",
                "ready",
                env,
                ROOT,
            )
            for n in range(PROCESSES)
        ]
        try:
            await asyncio.to_thread(start_together, callers)
            _tell(orders.with_suffix(".cpu"))
            cpu = await _result(callers[0], "cpu", "measured")
            primary.fail("503")
            asked = len(primary.asked_at)
            _tell(
                orders.with_suffix(".calls"),
                begin=time() + 0.2,
                seconds=OUTAGE,
                processes=PROCESSES,
            )
            calls = [call for caller in callers for call in await _result(caller, "calls", "made")]
        finally:
            for caller in callers:
                caller.kill()
    took, failed = zip(*calls, strict=True)
    return Cost(sum(failed), len(primary.asked_at) - asked, mean(took) * 1e3, cpu)


def _tell(orders: Path, **order: object) -> None:
    (draft := orders.with_suffix(".draft")).write_text(json.dumps(order))
    draft.replace(orders)


async def _result(caller: Process, first: str, last: str) -> Any:
    """What it prints between these two words."""
    await asyncio.to_thread(caller.wait_for, f" {last}\n")
    return json.loads(re.findall(rf"^{first} (.*) {last}$", caller.output, re.MULTILINE)[0])
