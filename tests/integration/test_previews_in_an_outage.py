"""A dry run tells what loops would really run on, which a failover has a say in."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from msgspec.structs import replace

from loopsteer.events.definition import Failover
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, refused, until
from tests.integration.test_failover import LOOPS, end_turns


@pytest.fixture
async def outage(site, steer):
    """Starts the loops, and gives a function that fails them over and returns the name."""

    async def begin():
        await end_turns(site)
        [incident] = await until(lambda: collect(steer.incidents()))
        return incident.failovers[0]

    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
    for name in LOOPS:
        await steer.start(name, definition="assistant")
    return begin


async def test_each_move_is_what_then_happens(steer, outage):
    async def setting():
        it = await steer.handle("l0")
        return it.mode, f"{it.model_alias} ({it.model.name})", it.effort

    failover, override = await outage(), partial(steer.override, "o", all=True)
    revert = partial(steer.revert, "o")
    for terms in (
        {"model": "balanced"},
        {"model": "backup"},
        {"model": "fast"},
        {"model": "fast", "when_model": "backup"},
        {"mode": "review"},
        {"effort": "high"},
    ):
        for send in partial(override, **terms), revert:
            before, [move] = await setting(), (await send(dry_run=True)).moves
            await send(wait=30)
            told = [(it.mode, it.model, it.effort) for it in (move.before, move.after)]
            assert told == [before, after := await setting()], terms
            assert move.against_failover == (failover if "balanced" in after[1] else None), terms


async def test_it_warns_of_sending_loops_to_a_model_that_is_down(site, outage):
    failover = await outage()
    done = await site.cli("override", "o", "--all", "--model", "balanced", "--dry-run")
    assert "That changes the setting of 6 running loops." in done.stdout
    warning = f"That sends 6 loops to balanced (large), which {failover} keeps loops off."
    assert warning in done.stdout + done.stderr


async def test_a_preview_from_before_the_outage_is_not_applied(steer, outage):
    send = partial(steer.override, "o", all=True, model="balanced")
    preview = (await send(dry_run=True)).preview
    await outage()
    with refused("version_conflict", field="if_preview"):
        await send(if_preview=preview)


@pytest.mark.parametrize("verb", ["keep", "end"])
async def test_it_says_that_somebody_has_kept_the_failover(site, steer, outage, verb):
    await steer.keep_failover(failover := await outage(), reason="still down")
    done = await site.cli("failover", verb, failover, "--dry-run")
    [line] = [it for it in (done.stdout + done.stderr).splitlines() if "has kept it" in it]
    assert "ana has kept it until 2" in line and line.endswith(": still down")


async def test_the_evidence_against_a_model_is_dated(steer, outage):
    began, failover, ended = datetime.now(UTC), await outage(), datetime.now(UTC)
    await steer.end_failover(failover)

    async def failing():
        return [it async for it in steer.models() if it.state == "failing"]

    [report] = await until(failing)
    said = report.detail.rpartition("It was last in use at ")[2]
    last = datetime.strptime(said, "%Y-%m-%d %H:%M:%S UTC").replace(tzinfo=UTC)
    assert began - timedelta(seconds=2) <= last <= ended + timedelta(seconds=1)  # NATS's clock
