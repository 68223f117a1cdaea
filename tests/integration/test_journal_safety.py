import base64
import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.events.value import now
from loopsteer.services.jetstream.setup import CannotServe
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, refused, until


@pytest.mark.parametrize(
    "setting",
    [
        *({"max_age": 10**12}, {"max_msgs": 9}, {"max_msgs_per_subject": 9}),
        *({"discard": "old", "max_bytes": 10**6}, {"first_seq": 5}),
        *(
            {"storage": "memory"},
            {"retention": "interest"},
            {"deny_delete": False},
            {"deny_purge": False},
        ),
        {"republish": None},
    ],
    ids=str,
)
async def test_the_service_refuses_a_stream_that_could_drop_records(site, setting):
    await site.store(**setting)
    with pytest.raises(CannotServe, match=f"set {next(iter(setting))} to"):
        await site.serve()
    doctor = await site.cli("doctor")
    assert doctor.returncode == 1
    assert f"set {next(iter(setting))} to" in doctor.stdout


async def test_turn_retention_is_for_good_until_it_is_set(site):
    ages = []
    for retention in (None, 7200, None, 0):
        async with site.replica(turn_retention=retention):
            ages.append(
                (await site.nats.jsm().stream_info(site.subjects.turns_stream)).config.max_age
            )
    assert ages == [0, 7200, 7200, 0]


def garbage(last):
    return b"\xff not a record"


def repeat(last):
    return last


def unchained(last):
    return last.replace(b'"version":2', b'"version":3').replace(b"loop.a.2", b"loop.a.3")


def from_the_future(last):
    return unchained(last).replace(b".v1", b".v2")


@pytest.mark.parametrize("spoil", [garbage, repeat, unchained, from_the_future])
async def test_a_bad_record_stops_its_loop_and_no_other(site, steer, loop, spoil):
    await loop.set_mode("review")
    bad = spoil((await collect(steer.journal()))[-1].stored)
    await site.nats.jetstream().publish(site.subjects.journal("loop.a"), bad)
    other = await steer.start("b", definition="assistant")

    for attempt in (
        loop.set_mode("work"),
        steer.handle("a"),
        steer.start("a", definition="assistant"),
        collect(steer.history("a")),
        collect(steer.loops()),
    ):
        with refused("journal_corrupt", position=4):
            await attempt
    assert (await other.set_mode("review")).changed
    assert (loop.version, (await steer.handle("a", at_version=2)).mode) == (2, "review")
    assert base64.b64decode((await site.ask("query.history.a"))["records"][2]["corrupt"]) == bad
    assert (await collect(steer.journal()))[3].stored == bad
    verify = await site.cli("verify")
    assert (verify.returncode, "position 4" in verify.stderr, "loop.a" in verify.stderr) == (
        1,
        True,
        True,
    )


async def test_a_corrupt_definition_leaves_its_running_loops_alone(site, steer, loop):
    await site.nats.jetstream().publish(site.subjects.journal("definition.assistant"), b"{}")
    with refused("journal_corrupt", position=3):
        await steer.start("b", definition="assistant")
    assert (await loop.set_mode("review")).changed


async def test_an_override_goes_round_a_loop_whose_revision_is_unreadable(new_site, steer, loop):
    await steer.define(replace(ASSISTANT, name="other"))
    await steer.start("b", definition="other")
    lines = [entry.stored for entry in await collect(steer.journal())]
    damaged = await new_site()
    await damaged.store(lines[0].replace(b'"system"', b'"sistem"'), *lines[1:])
    await damaged.serve()
    steer = await damaged.client()
    assert len((await steer.override("inc", all=True, model="fast", dry_run=True)).moves) == 1
    report = (await steer.override("inc", all=True, model="fast", wait=30)).override
    assert (report.applied, report.refused) == (1, 1)
    assert [r.kind for r in await collect(steer.override_refusals("inc"))] == ["journal_corrupt"]


async def test_a_corrupt_override_hides_no_other_and_still_expires(site, steer, loop, monkeypatch):
    ends = now() + timedelta(hours=1)
    await steer.override("sound", all=True, effort="low", wait=30)
    await steer.override("inc", all=True, model="fast", expires_at=ends, wait=30)
    await site.nats.jetstream().publish(site.subjects.journal("override.inc"), b"{}")
    page = await site.ask("query.overrides")
    assert ([o["name"] for o in page["overrides"]], len(page["corrupt"])) == (["sound"], 1)
    monkeypatch.setattr("loopsteer.services.background.timers.now", lambda: ends)
    await until(lambda: (loop.version, loop.overrides) == (4, ("sound",)))


async def test_a_server_that_can_lose_writes_is_refused(site):
    async with Proxy(site.url) as proxy:
        proxy.edit = lambda message: re.sub(rb'"version":"[^"]+"', b'"version":"2.10.22"', message)
        with pytest.raises(CannotServe, match=r"2\.10\.22 can lose"):
            await site.serve(proxy.url)
