"""The questions that the console asks: a search, the fleet in an outage, and who spends most."""

from collections import Counter
from datetime import timedelta

from msgspec.structs import replace

from loopsteer.events.definition import Failover
from loopsteer.events.queries import GetSummary, ListLoops
from loopsteer.events.replies import LoopsPage, SummaryReply
from loopsteer.projections.live import holdings
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS
from tests.harness.spending import shop, spend
from tests.harness.waiting import collect, refused, until
from tests.integration.test_failover import LOOPS, end_turns


async def test_a_search_finds_awake_resting_and_stopped_loops_page_by_page(steer, monkeypatch):
    async def found(search=None, **filters):
        query = ListLoops(search=search, limit=2, **{"status": "all"} | filters)
        return [it.id async for page in steer.pages(query, LoopsPage) for it in page.handles]

    async def all_rest():
        return len(await found(status="resting")) == 8

    monkeypatch.setattr(holdings, "_SIFTED", 2)
    await steer.define(replace(ASSISTANT, name="brief", idle=0.01))
    names = [f"Job-{n:02}" for n in range(24)]
    for n, name in enumerate(names):
        labels = {"tenant": "Ärzte" if n % 5 == 0 else "Acme"} | ({"VIP": "1"} if n == 7 else {})
        loop = await steer.start(name, definition=("brief", "assistant")[n % 3 > 0], labels=labels)
        if n % 3 == 2:
            await loop.stop()
    await until(all_rest)
    assert await found() == await found("job") == names
    assert await found("b-1") == names[10:20]
    assert await found("ärz") == await found(selector="tenant=Ärzte") == names[::5]
    assert await found("VIP") == await found("vip") == await found(selector="VIP") == ["Job-07"]
    assert await found("acme", status="resting") == [f"Job-{n:02}" for n in (3, 6, 9, 12, 18, 21)]
    assert await found("assistant") == []


async def test_in_an_outage_the_summary_counts_each_loop_where_its_handle_is(site, steer):
    async def agrees():
        summary = await steer.query(GetSummary(), SummaryReply)
        counted = sum((Counter({it.model: it.loops}) for it in summary.groups), Counter())
        assert counted == Counter([it.model_alias async for it in steer.loops()])
        return counted, summary.resting

    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
    await steer.define(replace(WITH_FALLBACKS, name="brief", idle=0.01))
    for name in LOOPS:
        await steer.start(name, definition="assistant", labels={"name": name})
    await steer.start("old", definition="assistant", revision=1)
    await steer.start("asleep", definition="brief")
    await steer.override("pin", labels={"name": "l0"}, model="balanced", wait=30)
    await until(lambda: collect(steer.loops(status="resting")))
    await end_turns(site)
    [incident] = await until(lambda: collect(steer.incidents()))
    assert await agrees() == ({"backup": 5, "balanced": 2}, 1)
    [(name, due)] = incident.next_trials.items()
    assert incident.moved == {name: 5}
    assert abs(due - incident.began_at - timedelta(seconds=600)) < timedelta(seconds=0.01)
    shown = (await site.cli("incidents", str(incident.id))).stdout
    assert "Moved the loops of assistant from balanced to backup" in shown

    await steer.keep_failover(name, expires_in=0.01)
    await until(lambda: on_trial(site, steer))
    await agrees()
    with refused("bad_request"):
        await collect(steer.incidents(id=1))


async def on_trial(site, steer):
    await end_turns(site, ["l1"], kind=None)
    return (await steer.handle("l1")).model_alias == "balanced"


async def test_usage_is_grouped_by_team_and_sorted_by_cost(steer):
    async def costs(by, **options):
        rows = await collect(steer.usage(by=by, dearest_first=True, **options))
        return [(row.group[by], round(100 * row.cost)) for row in rows]

    async def all_counted():
        return await costs("loop", limit=1) == [("b", 3), ("c", 2), ("a", 1)]

    for name, requests in ("a", 1), ("b", 3), ("c", 2):
        await steer.define(replace(shop(), name=f"shop-{name}"))
        await spend(
            await steer.start(name, definition=f"shop-{name}", labels={"k": name}), requests
        )
    await until(all_counted)
    assert await costs("label:k", limit=2) == await costs("loop")
    assert await costs("team") == [(None, 6)]
    admins = {"members": ["ana"], "admin": True}
    await steer.set_teams({"ops": admins, "sales": {"definitions": ["shop-b", "shop-c"]}})
    assert await costs("team") == [("sales", 5), (None, 1)]
