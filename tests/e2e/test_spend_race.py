"""Agents in several processes race for a limit. RACE=full has 200 in 8 race for 2,000 requests."""

import asyncio
import os
import sys
import time

from loopsteer.client import connect
from tests.harness.llm import MockLlm
from tests.harness.processes import ROOT, Nats, Process, Service, start_together
from tests.harness.spending import CENT, report_of, shop, zone_whose_hour_ends
from tests.harness.waiting import until

PROCESSES, EACH, REQUESTS = (8, 25, 2000) if os.getenv("RACE") == "full" else (2, 5, 150)
AGENTS = PROCESSES * EACH


async def test_racing_agents_keep_the_bound_through_deaths_and_a_windows_end(request, tmp_path):
    env, served = {"PYTHONTZPATH": str(tmp_path)}, []

    async def start(processes):
        for process in processes:
            request.addfinalizer(process.kill)
        await asyncio.to_thread(start_together, processes)
        return processes

    async def all_are_refused(since):
        """Returns once the limit is reached, and no request has come for a while."""

        async def is_over():
            is_quiet = served and since < served[-1] < time.time() - 1.2
            return is_quiet and (await report_of(steer)).state == "reached"

        await until(is_over, 120)

    async def race(victim=None):
        """Allows REQUESTS more, and returns how many the provider then serves."""
        before, began = len(served), time.time()
        await steer.spend_limit("team", selector="team=race", dollars=(before + REQUESTS) * CENT)
        await until(lambda: len(served) > before + REQUESTS * 0.8, 120)
        if victim:
            victim.kill()
        await all_are_refused(began)
        print(f"{len(served) - before} served, with {victim and victim.log.stem} killed")
        return len(served) - before

    [nats] = await start([Nats(tmp_path)])
    replicas = await start([Service(tmp_path, nats.url, env=env) for _ in range(2)])
    async with MockLlm() as llm, connect(nats.url, actor="ana") as steer:
        llm.trouble = lambda _: served.append(time.time())
        await steer.define(shop(llm.url))
        await steer.spend_limit("team", selector="team=race", dollars=0)
        command, env = [sys.executable, "-m", "tests.harness.racer"], env | {"NATS_URL": nats.url}
        racers = await start(
            [
                Process([*command, f"r{n}", EACH], tmp_path / f"r{n}.log", "ready", env, ROOT)
                for n in range(PROCESSES)
            ]
        )

        zone, end = zone_whose_hour_ends(tmp_path, 6 + REQUESTS / 400)
        hourly = {"selector": "team=race", "per": "hour", "zone": zone}
        await steer.spend_limit("team", dollars=REQUESTS * CENT, **hourly)
        await all_are_refused(end)
        first = sum(moment < end for moment in served)
        print(f"{first} served before the window's end, and {len(served) - first} after it")
        assert 0 < first <= REQUESTS + AGENTS
        assert 0.95 * REQUESTS <= len(served) - first <= REQUESTS + AGENTS

        assert 0.95 * REQUESTS <= await race() <= REQUESTS + AGENTS
        assert await race(replicas[0]) <= REQUESTS + AGENTS

        async def is_all_counted():
            return round((await report_of(steer)).spent / CENT) == len(served)

        await until(is_all_counted)
        assert await race(racers[0]) <= REQUESTS + AGENTS
        assert all(racer.running for racer in racers[1:])
