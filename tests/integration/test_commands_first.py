"""A large job pauses often, and keeps little under way, so that a command gets through."""

import asyncio
import time

from loopsteer.domain.sorting import Sorter
from loopsteer.services.background import sweeper
from loopsteer.services.jetstream import precedence
from loopsteer.services.jetstream.stream import Stream
from loopsteer.services.state import survey, ticks
from loopsteer.services.writing.follow_ups import FollowUps
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import in_parallel, refused

LOOPS = 60


async def start_loops(site, steer):
    await steer.define(ASSISTANT)
    start = {"definition": "assistant"}
    await in_parallel(site.ask(f"cmd.start.l{number}.ana", start) for number in range(LOOPS))


async def test_a_command_is_answered_while_new_terms_are_tried_on_every_loop(
    site, steer, monkeypatch
):
    await start_loops(site, steer)
    await steer.override("o", all=True, model="fast", wait=30)
    tried, sort, changes = [], Sorter.sort, []

    def slowly(*arguments):
        if not tried:
            changes.append(asyncio.create_task(site.ask("cmd.set_mode.l0.ana", {"mode": "review"})))
        tried.append(changes[0].done())
        time.sleep(0 if tried[-1] else 0.06)
        return sort(*arguments)

    monkeypatch.setattr(Sorter, "sort", slowly)
    monkeypatch.setattr(survey, "in_parts", lambda items: ticks.in_parts(items, 1))
    with refused("override_lost"):
        await steer.override("o", all=True, model="misspelt")
    assert (tried[-1], changes[0].result()["changed"]) == (True, True)


async def test_without_batches_a_sweep_keeps_few_loops_under_way_while_commands_are_coming(
    site, steer, monkeypatch
):
    under_way, counts, sweep = set(), [], FollowUps.sweep

    async def counted(follow_ups, lock, loop):
        under_way.add(lock)
        counts.append(len(under_way))
        await sweep(follow_ups, lock, loop)
        under_way.remove(lock)

    monkeypatch.setattr(FollowUps, "sweep", counted)
    monkeypatch.setattr(sweeper, "_BESIDE_COMMANDS", 3)
    monkeypatch.setattr(Stream, "has_batches", False)
    await start_loops(site, steer)
    for model, expected_for in (("fast", 60), ("backup", 0)):
        monkeypatch.setattr(precedence, "_EXPECTED_FOR", expected_for)
        counts.clear()
        await steer.override("o", all=True, model=model, wait=30)
        assert (max(counts) > 3) == (expected_for == 0)
