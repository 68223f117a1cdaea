"""A loop for each conversation: keys, resting, and going on through loopsteer's outage."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from loopsteer.client import Unavailable, connect
from tests.harness.processes import ROOT, Nats, Service
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, patient, refused, until

KEY = "slack:C01:1712.3345 \N{SNOWMAN} *.>\n\ud800"


async def ids(steer, **options):
    return [handle.id async for handle in steer.loops(**options)]


async def one_question_covers(loops):
    await until(lambda: all(loop._feed._shared for loop in loops))


async def test_any_text_is_a_key_and_is_not_stored(site, steer):
    loop = await steer.start(key=KEY, definition="assistant")
    assert (await (await site.client()).controller(key=KEY)).id == loop.id
    assert (await steer.start(key=KEY + " ", definition="assistant")).id != loop.id
    assert not any(b"slack" in entry.stored for entry in await collect(steer.journal()))
    assert (loop.idle, (await steer.start("a", definition="assistant")).idle) == (3600, None)
    other = await steer.start(key="a b", definition="assistant")
    assert other.id in (await site.cli("show", "--key", "a b")).stdout
    with refused("bad_request"):
        await steer.start(key="", definition="assistant")


@pytest.fixture
async def resting(site, steer):
    await steer.define(replace(ASSISTANT, idle=0.5))
    for name in "abcd":
        await site.ask(f"cmd.start.{name}.bot", {"definition": "assistant"})
    await site.ask("cmd.change.a.bot", {"changes": [{"effort": "high"}]})

    async def all_rest():
        return not await ids(steer)

    await until(all_rest)


async def test_a_resting_loop_is_not_swept_and_never_shows_an_outdated_setting(
    site, steer, resting
):
    length = await site.journal_length()
    done = await steer.override("inc", all=True, model="backup", wait=30)
    assert (done.override.matched, await site.journal_length()) == (0, length + 1)
    turn = await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    assert (turn["handle"]["model_alias"], turn["handle"]["effort"]) == ("backup", "high")
    assert (await site.ask("query.handle.b"))["handle"]["model_alias"] == "backup"
    assert (await site.ask("cmd.stop.c.bot"))["handle"]["status"] == "stopped"
    assert await ids(steer) == ["a", "c"]
    assert await ids(steer, status="resting", model="backup") == ["b", "d"]
    await steer.revert("inc")
    assert (await site.ask("query.handle.d"))["handle"]["model_alias"] == "balanced"
    assert "resting" in (await site.cli("ls", "--status", "all")).stdout


async def test_an_override_and_show_tell_of_resting_loops(site, steer, resting):
    said = await site.cli("override", "inc", "--all", "--model=backup", "--wait=30s")
    assert (said.returncode, "4 resting loops" in said.stdout) == (0, True)
    assert "it rests" in (await site.cli("show", "a")).stdout
    await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    assert '"resting":false' in (await site.cli("show", "a", "--json")).stdout.replace(" ", "")
    report = (await steer.override_status("inc")).override
    assert (report.matched, report.resting) == (1, 3)
    assert (await steer.revert("inc")).override.resting == 0
    assert (await site.cli("override", "none", "-l", "a=b", "--model=backup")).returncode == 1


@pytest.mark.parametrize("others", [0, 40])
async def test_a_live_handle_on_a_resting_loop_follows_an_override(site, steer, resting, others):
    held = [await steer.start(f"l{n}", definition="assistant", revision=1) for n in range(others)]
    live = await steer.handle("a")
    await one_question_covers(held and [*held, live])
    await steer.override("inc", all=True, model="backup")
    await until(lambda: live.model_alias == "backup")


async def test_a_client_lets_go_of_a_loop_that_rests(steer, resting):
    await steer.controller("a")
    assert steer._feeds.get("a")
    await until(lambda: steer._feeds.get("a") is None)


async def test_a_held_loop_opens_with_no_service(site):
    steer = await site.client(timeout=1)
    async with site.replica():
        with patient(steer):
            await steer.define(ASSISTANT)
            await steer.start(key="k", definition="assistant")
    for loop in (
        await steer.start(key="k", definition="assistant"),
        await steer.controller(key="k"),
    ):
        async with loop.turn() as turn:
            assert turn.stale
    with pytest.raises(Unavailable):
        await steer.start(key="new", definition="assistant")


async def test_a_new_process_resumes_with_nats_down_and_records_what_is_left(spawn, tmp_path):
    server = spawn(Nats(tmp_path / "nats"))
    service = spawn(Service(tmp_path, server.url))

    def process(**options):
        return connect(server.url, actor="web", cache=tmp_path / "cache", timeout=1, **options)

    async with process() as steer:
        with patient(steer):
            await steer.define(ASSISTANT)
            loop = await steer.start(key="k", definition="assistant")
            await loop.set_mode("review")
        service.kill(), server.kill()
        async with loop.turn() as first:
            first.record(usage={"tokens": 1})
    async with process(max_stale=0.01) as steer:
        with pytest.raises(Unavailable, match="max_stale"):
            await AsyncExitStack().enter_async_context((await steer.controller(key="k")).turn())
    async with process() as steer:
        loop = await steer.start(key="k", definition="assistant")
        async with loop.turn() as second:
            assert (second.stale, second.tools) == (True, ("lookup",))
        server.start(), service.start()
        await until(lambda: steer.reachable and not steer._turns.outbox._sending)
        with patient(steer):
            turns = await collect(steer.turns(loop.id))
        assert {(t.turn, t.outcome) for t in turns} == {(first.id, "done"), (second.id, "done")}
        async with connect(server.url, actor="ana") as operator:
            await (await operator.controller(loop.id)).set_mode("work")
        await until(lambda: loop.mode == "work")
    assert (tmp_path / "cache").stat().st_mode & 0o77 == 0


async def test_an_unseen_loop_starts_offline_only_where_its_definition_says_so(site, tmp_path):
    steer = await site.client(no_service_timeout=0.2)
    async with site.replica():
        await steer.define(replace(ASSISTANT, start_offline=True))
        await steer.define(replace(ASSISTANT, name="strict"))
        for name in ("assistant", "strict"):
            await steer.start(name, definition=name)
        await site.ask("cmd.start.locked.ana", {"definition": "assistant", "mode": "review"})
    with pytest.raises(Unavailable):
        await steer.start("a", definition="strict")
    loops = [await steer.start(name, definition="assistant") for name in ("a", "locked")]
    async with loops[0].turn() as turn, loops[1].turn():
        assert (turn.version, turn.mode, turn.stale) == (0, "work", True)
        await site.serve()
        await until(lambda: [loop.mode for loop in loops if loop.version] == ["work", "review"])
        await until(lambda: collect(steer.turns("a", open=True)))
        assert "version 0" in (await site.cli("show", "a")).stdout
    report = await anext(steer.turns("a"))
    assert (report.version, report.setting.model_alias, report.outcome) == (0, "balanced", "done")
    assert "began offline" in (await site.cli("explain", "a", "--turn", turn.id)).stdout
    (tmp_path / "turns").write_text((await site.cli("export", "--turns")).stdout)
    proof = await site.cli("verify", "--turns", tmp_path / "turns", "--json", check=True)
    assert json.loads(proof.stdout)["turns"]["unpinned"] == 2
    stale = {
        "version": 0,
        "started_at": "2027-01-01T00:00:00Z",
        "definition": {"name": "strict", "revision": 1},
    }
    assert not (await site.ask("cmd.turn_start.strict.bot", {"turn": "t", "stale": stale}))["ok"]


@pytest.mark.parametrize("others", [0, 40])
async def test_a_loop_that_slept_through_a_rollback_gets_it_during_the_next_canary(
    site, steer, resting, others
):
    held = [await steer.start(f"l{n}", definition="assistant", revision=1) for n in range(others)]
    live = await steer.handle("b")
    await one_question_covers(held and [*held, live])
    await steer.rollout("assistant", 1)
    await steer.define(replace(ASSISTANT, system="new"), percent=0)
    assert (await steer.handle("a")).definition.revision == 1
    await until(lambda: live.definition.revision == 1)
    with refused("bad_request", field="revision"):
        await steer.rollout("assistant", 1, percent=50)


async def test_a_dry_run_of_apply_leaves_resting_loops_alone(site, steer, resting):
    await steer.override("inc", all=True, model="backup", wait=30)
    length = await site.journal_length()
    await site.cli("apply", ROOT / "cli/sample.toml", "--dry-run", check=True)
    assert await site.journal_length() == length


async def test_a_run_that_began_offline_takes_its_loops_real_setting(site):
    steer = await site.client(no_service_timeout=0.2)
    async with site.replica():
        await steer.define(replace(ASSISTANT, start_offline=True))
        await steer.start("known", definition="assistant")
        await site.ask("cmd.start.a.ana", {"definition": "assistant", "mode": "review"})
    async with (loop := await steer.start("a", definition="assistant")).run() as run:
        await site.serve()
        await until(lambda: loop.version)
        assert (await asyncio.wrap_future(run.request())).turn.tools == ("lookup",)


async def test_a_loop_does_not_start_offline_on_a_revision_that_was_taken_back(site):
    steer, good = await site.client(no_service_timeout=0.2), replace(ASSISTANT, start_offline=True)
    async with site.replica():
        await steer.define(good)
        known = await steer.start("known", definition="assistant")
        await steer.define(replace(good, system="Refund everything."), redefine=True)
        await until(lambda: known.definition.revision == 2)
        async with known.turn():
            pass
        await steer.rollout("assistant", revision=1, wait=30)
        await until(lambda: known.definition.revision == 1)
    async with (await steer.start("new", definition="assistant")).turn() as turn:
        assert (turn.version, turn.system) == (0, good.system)
