import asyncio
import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeModel, NotAdopted, RuntimeChoice, TurnInterrupted
from loopsteer.events.value import now
from loopsteer.services.background.sweeper import Sweeper
from tests.harness import override_model as model
from tests.harness.proxy import Proxy
from tests.harness.samples import ASSISTANT, BALANCED, GATEWAY, MANAGED, WORKER
from tests.harness.waiting import collect, in_parallel, refused, stuck, until

FAILOVER = {"labels": {"env": "prod"}, "when_model": "balanced", "model": "backup"}


async def now_on(steer, name="a"):
    handle = await steer.handle(name)
    return handle.mode, handle.model_alias, handle.effort, handle.overrides


async def test_a_failover_outlives_a_mode_switch_and_revert_keeps_that_switch(site, steer, loop):
    bob = await site.client(actor="bob")
    report = (await bob.override("inc", **FAILOVER, reason="down", wait=30)).override
    assert (report.status, report.matched, report.applied, report.adopted) == ("active", 1, 1, 1)
    assert await now_on(steer) == ("work", "backup", "low", ("inc",))
    assert (await loop.set_mode("review")).hidden_by == ("inc",)
    assert (await loop.change(ChangeEffort("max"))).handle.effort == "high"
    cause = (await steer.explain("a")).causes["model"]
    assert (cause.override.name, cause.override.author, cause.set_by.reason) == (
        "inc",
        "bob",
        "down",
    )

    assert (await steer.revert("inc", wait=30)).override.status == "reverted"
    assert await now_on(steer) == ("review", "balanced", "max", ())
    assert (await steer.explain("a")).causes["effort"].chosen_by.version == 4
    swept = [
        (r.action, r.actor, r.data.override)
        for r in await collect(steer.history("a"))
        if "override" in r.action
    ]
    assert swept == [("override_applied", "bob", "inc"), ("override_removed", "ana", "inc")]
    assert not (await steer.revert("inc")).changed
    with refused("unknown_override"):
        await steer.revert("nope")


async def test_when_model_goes_by_key_however_the_model_was_chosen(steer, loop):
    await loop.change(ChangeModel(replace(BALANCED, origin="catalog")))
    await steer.override("inc", **FAILOVER, wait=30)
    assert (await now_on(steer))[1] == "backup"
    await loop.change(ChangeModel("fast"))
    assert await now_on(steer) == ("work", "fast", "medium", ("inc",))


async def test_commands_and_turns_see_an_override_before_the_sweep_does(site, monkeypatch):
    monkeypatch.setattr(Sweeper, "_sweep", lambda _: asyncio.sleep(0))
    await site.serve()
    await site.serve()
    steer = await site.client()
    await steer.define(ASSISTANT)
    a, b = [
        await steer.start(name, definition="assistant", labels={"env": "prod"}) for name in "ab"
    ]
    assert (await steer.override("inc", **FAILOVER)).override.status == "applying"
    assert (await a.set_mode("review")).handle.model_alias == "backup"
    async with b.turn() as turn:
        assert turn.handle.model_alias == "backup"
    for number in range(20):
        await steer.start(f"n{number}", definition="assistant", labels={"env": "prod"})
        assert [r.data.model_alias for r in await collect(steer.history(f"n{number}"))] == [
            "backup"
        ]
    assert (await a.redefine(labels={"env": "dev"})).handle.overrides == ()


async def test_a_start_that_raced_the_override_is_swept_up(site):
    async with Proxy(site.url) as proxy, site.replica(proxy.url):
        steer = await site.client()
        await steer.define(ASSISTANT)
        proxy.hold = lambda line: line.startswith(f"HPUB {site.prefix}.journal.loop.".encode())
        starting = asyncio.create_task(
            steer.start("a", definition="assistant", labels={"env": "prod"})
        )
        await until(lambda: proxy.held)
        await steer.override("inc", **FAILOVER, wait=30)
        proxy.release()
        loop = await starting
        await until(lambda: loop.model_alias == "backup")
        assert [r.action for r in await collect(steer.history("a"))] == [
            "started",
            "override_applied",
        ]


async def test_an_override_expires_by_itself(steer, loop, monkeypatch):
    ends = now() + timedelta(hours=1)
    await steer.override("inc", all=True, mode="review", expires_at=ends, reason="down", wait=30)
    monkeypatch.setattr("loopsteer.services.background.timers.now", lambda: ends)
    await until(lambda: loop.version == 3)
    assert (loop.mode, (await steer.override_status("inc")).override.status) == ("work", "expired")
    assert (await anext(steer.history("a", after=2))).reason == "expired: down"


async def test_raising_the_percent_only_adds_loops_and_touches_each_once(steer):
    await in_parallel(steer.start(f"l{n}", definition="assistant") for n in range(200))
    shares = []
    for percent in (0, 10, 50, 100):
        await steer.override("canary", all=True, percent=percent, model="fast", wait=30)
        shares.append({h.id for h in await collect(steer.loops(model="fast"))})
    assert set() == shares[0] < shares[1] < shares[2] < shares[3]
    assert 70 < len(shares[2]) < 130
    assert [h.version for h in await collect(steer.loops())] == [2] * 200


async def test_loops_that_cannot_take_it_are_listed_with_the_reason(site, steer, loop):
    await steer.define(WORKER)
    await steer.publish_catalog("workers", [GATEWAY, MANAGED])
    await steer.start(
        "m", definition="worker", runtime=RuntimeChoice(catalog="workers", harness="codex")
    )
    worker = await steer.start("w", definition="worker", runtime=RuntimeChoice(catalog="workers"))
    length = await site.journal_length()
    preview = await steer.override("inc", all=True, model="spare", dry_run=True)
    assert [
        (m.loops, m.after.effort, m.effort_adjusted, m.smaller_window) for m in preview.moves
    ] == [(1, "low", True, True)]
    assert await site.journal_length() == length

    report = (await steer.override("inc", all=True, model="spare", wait=30)).override
    assert (report.matched, report.applied, report.refused) == (3, 1, 2)
    refusals = await collect(steer.override_refusals("inc"))
    assert [(r.loop, r.kind) for r in refusals] == [("a", "invalid_model"), ("m", "invalid_model")]
    assert tuple(refusals) == preview.refusals
    await until(lambda: worker.runtime.target_alias == "spare")


async def test_adoption_waits_for_old_turns_and_interrupt_ends_them(steer, loop):
    elsewhere = await steer.start(
        "b", definition="assistant", mode="triage", labels={"env": "prod"}
    )
    failing, unaffected = await stuck(loop), await stuck(elsewhere)
    with pytest.raises(NotAdopted):
        await steer.override("inc", **FAILOVER, wait=0.2)
    await steer.override("inc", **FAILOVER, interrupt=True)
    with pytest.raises(TurnInterrupted):
        await failing

    async def only_b_is_left():
        return (await steer.override_status("inc")).in_turn == ("b",)

    await until(only_b_is_left)
    assert not unaffected.done()
    unaffected.cancel()
    await asyncio.wait([unaffected])


@pytest.mark.parametrize("resent", [{}, {"percent": 0}], ids=["newest again", "narrowed"])
async def test_a_resend_waits_for_and_interrupts_the_turns_that_it_outdates(steer, loop, resent):
    await steer.override("inc", all=True, model="backup", wait=30)
    if not resent:
        await steer.override("cheap", all=True, model="fast", wait=30)
    turn, terms = await stuck(loop), {"all": True, "model": "backup", **resent}
    await steer.override("inc", **terms)
    page = await steer.await_override("inc", done=lambda report: not report.sweeping)
    assert (page.in_turn, page.override.adopted) == (("a",), 0)
    await steer.override("inc", **terms, interrupt=True, wait=30)
    with pytest.raises(TurnInterrupted):
        await turn


async def test_an_override_interrupts_for_no_one_elses_later_change(steer, loop):
    async with loop.turn():
        await steer.override("inc", all=True, when_model="fast", model="backup", interrupt=True)
        await loop.change(ChangeEffort("low"))
        # Another loop's interrupt shows that a sweep has passed since.
        for name in "bc":
            other = await steer.start(name, definition="assistant", labels={"id": name})
            turn = await stuck(other)
            await steer.override(name, labels={"id": name}, model="fast", interrupt=True)
            with pytest.raises(TurnInterrupted):
                await turn
    assert "interrupted" not in [r.action for r in await collect(steer.history("a"))]


async def test_random_overrides_on_two_replicas_agree_with_the_plain_model(site, steer):
    await site.serve()
    dice, active = random.Random(7), {}
    envs = {"a": "prod", "b": "dev", "c": "prod"}
    own = dict.fromkeys(envs, ("work", "balanced", "medium"))
    for name, env in envs.items():
        await steer.start(name, definition="assistant", labels={"env": env})
    values = {
        "mode": [*model.MODES],
        "model": [*model.SUPPORTS],
        "effort": ["none", "low", "high", "max"],
    }
    for _ in range(150):
        part, name, target = dice.choice([*values]), dice.choice("xyz"), dice.choice("abc")
        value, roll = dice.choice(values[part]), dice.random()
        if roll < 0.3:
            terms = dict.fromkeys(values) | {
                part: value,
                "when_model": dice.choice([None, "balanced"]) if part == "model" else None,
            }
            env = dice.choice([None, "prod"])
            await steer.override(
                name, all=True, labels={"env": env} if env else {}, **terms, wait=30
            )
            active.pop(name, None)
            active[name] = terms | {"env": env}
        elif roll < 0.5 and active.pop(name, None):
            await steer.revert(name, wait=30)
        else:
            expected = model.changed(own[target], [(part, value)])
            assert (await site.ask(f"cmd.change.{target}.ana", {"changes": [{part: value}]}))[
                "ok"
            ] == bool(expected)
            own[target] = expected or own[target]
        for loop, env in envs.items():
            assert await now_on(steer, loop) == model.effective(own[loop], env, active)


async def test_a_sweeps_record_that_lands_after_the_revert_is_undone(new_site, steer, loop):
    await steer.override("inc", all=True, model="fast", wait=30)
    await steer.revert("inc", wait=30)
    defined, started, declared, applied, reverted, _ = [
        e.stored for e in await collect(steer.journal())
    ]
    late = await new_site()
    await late.store(defined, started, declared, reverted)
    await late.serve()
    steer = await late.client()
    await steer.override(
        "marker", labels={"env": "dev"}, model="fast", wait=30
    )  # a sweep has passed
    await late.nats.jetstream().publish(late.subjects.journal("loop.a"), applied)
    loop = await steer.handle("a")
    await until(lambda: (loop.version, loop.overrides) == (3, ()))
