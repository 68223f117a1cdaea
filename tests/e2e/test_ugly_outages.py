"""Outages that are no clean 503, with a real service, the `openai` SDK and the default settings."""

import asyncio
import json
from contextlib import asynccontextmanager
from hashlib import sha256
from itertools import count
from time import monotonic

import pytest
from aiohttp import web
from openai import APITimeoutError, BadRequestError

from loopsteer.client import Definition, Model, TurnInterrupted
from loopsteer.client.adapters.openai import steered
from loopsteer.client.wire.probe import probe
from loopsteer.events.definition import Failover
from tests.harness.processes import Service, free_port
from tests.harness.waiting import collect, refused, until

HI = [{"role": "user", "content": "hi"}]


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


async def streaming(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    return response


async def answers(request):
    said = {"role": "assistant", "content": request.match_info["alias"]}
    if not (await request.json()).get("stream"):
        return web.json_response({"choices": [{"message": said, "finish_reason": "stop"}]})
    response = await streaming(request)
    await response.write(chunk(said, "stop") + b"data: [DONE]\n\n")
    return response


def refuses(status, code=None, **headers):
    async def refuse(_):
        error = {"error": {"code": code, "message": "No"}}
        return web.json_response(error, status=status, headers=headers)

    return refuse


def keeps_alive(keep_alive=b": keep-alive\n\n", first=b""):
    async def keep(request):
        response = await streaming(request)
        if first:
            await response.write(first)
        while True:
            await response.write(keep_alive)
            await asyncio.sleep(0.1)

    return keep


def takes(seconds):
    async def think(request):
        await asyncio.sleep(seconds)
        return await answers(request)

    return think


DEAD, HANGS, STALLS = refuses(503), keeps_alive(), keeps_alive(first=chunk({"content": "so"}))


class World:
    """`on[alias]` is how that model answers."""

    def __init__(self, site, steer, url):
        self.site, self.steer, self.url, self.on, self.asked = site, steer, url, {}, []
        self._numbers = count()

    async def serve(self, request):
        self.asked.append(alias := request.match_info["alias"])
        return await self.on.get(alias, answers)(request)

    def model(self, alias):
        return Model(provider="openai", name=alias, base_url=f"{self.url}/{alias}")

    async def define(self, *fallbacks, models=None, **settings):
        await self.steer.define(
            Definition(
                name="d",
                model="main",
                models={alias: self.model(alias) for alias in ("main", *fallbacks)}
                | (models or {}),
                fallbacks={"main": fallbacks} if fallbacks else {},
                failover=Failover(**settings),
            )
        )

    async def loops(self, number, steer=None):
        start = (steer or self.steer).start
        return [await start(f"l{next(self._numbers)}", definition="d") for _ in range(number)]

    async def moves(self):
        return [e.record async for e in self.steer.journal() if e.record.kind == "override"]

    async def steps(self):
        return [r.data.evidence.step if r.action == "set" else "all" for r in await self.moves()]

    async def has_step(self, step, times=1):
        return (await self.steps()).count(step) >= times

    async def report(self, alias="main"):
        return next(it for it in await collect(self.steer.models()) if it.alias == alias)

    async def is_in(self, state):
        return (await self.report()).state == state

    async def fail_over(self, loops):
        self.on["main"] = DEAD
        for loop in loops:
            await ask(loop)
        await until(lambda: all(loop.model_alias != "main" for loop in loops))
        return (await self.moves())[0].subject

    async def has_judged(self, requests):
        async def counted():
            return (await self.report()).requests >= requests

        await until(counted)
        await asyncio.sleep(0.4)  # a decision follows at once


async def ask(loop, keys=None, **options):
    async with steered(loop, keys=keys) as turn:
        answer = await turn.client.chat.completions.create(model="", messages=HI, **options)
        if not options.get("stream"):
            return answer.choices[0].message.content
        return "".join([it.choices[0].delta.content or "" async for it in answer if it.choices])


@asynccontextmanager
async def working(*jobs):
    """Yields what each job gave last, and every (seconds, result or error) so far."""
    last, runs = {}, []

    async def work(job):
        while True:
            began = monotonic()
            [last[job]] = await asyncio.gather(job(), return_exceptions=True)
            runs.append((monotonic() - began, last[job]))
            await asyncio.sleep(0.2)

    tasks = [asyncio.create_task(work(job)) for job in jobs]
    try:
        yield lambda: {last.get(job) for job in jobs}, runs
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def asking(loops, **options):
    return [lambda loop=loop: ask(loop, **options) for loop in loops]


@pytest.fixture
async def world(site, spawn, tmp_path):
    await asyncio.to_thread(spawn, Service(tmp_path, site.url, "--prefix", site.prefix))
    world, app = (
        World(site, await site.client(), f"http://127.0.0.1:{(port := free_port())}"),
        web.Application(),
    )
    app.router.add_post("/{alias}/chat/completions", world.serve)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield world
    await runner.cleanup()


@pytest.mark.parametrize(("hosts", "how"), [(1, HANGS), (12, HANGS), (3, STALLS)])
async def test_twelve_agents_leave_a_provider_that_hangs(world, hosts, how):
    await world.define("spare")
    clients = [await world.site.client(host=f"pod-{n}") for n in range(hosts)]
    loops = [loop for client in clients for loop in await world.loops(12 // hosts, client)]
    async with working(*asking(loops, stream=True)) as (latest, runs):
        await until(lambda: len(runs) >= 48)
        world.on["main"] = how
        await until(lambda: latest() == {"spare"}, 30)
    [record] = await until(world.moves)
    assert [*record.data.evidence.kinds] == ["timeout"]
    errors = [type(result) for _, result in runs if result not in ("main", "spare")]
    assert errors == ([APITimeoutError] * 12 if how is STALLS else [])  # its text was handed out


async def test_a_hang_with_no_fallback_is_told_of_and_no_request_is_dropped(world):
    await world.define()
    async with working(*asking(await world.loops(4))) as (_, runs):
        await until(lambda: len(runs) >= 16)
        world.on["main"] = takes(15)
        await until(lambda: world.is_in("failing"))
        assert "model main of d" in (await world.site.cli("doctor")).stdout
        await until(lambda: sum(seconds > 15 for seconds, _ in runs) == 4)
    assert {result for _, result in runs} == {"main"}


@pytest.mark.parametrize(
    ("keep_alive", "stream"),
    [(b"\n\n", True), (b": keep-alive\n\n", True), (chunk({}), True), (b" ", False)],
)
async def test_keep_alives_do_not_put_the_timeout_off(world, keep_alive, stream):
    await world.define("spare", timeout=1)
    world.on["main"], [loop] = keeps_alive(keep_alive), await world.loops(1)
    assert await ask(loop, stream=stream) == "spare"
    assert (await probe(world.model("main"), timeout=0.5)).kind == "timeout"


async def test_the_timeout_holds_between_tokens_but_not_for_a_slow_reader(world):
    await world.define("spare", timeout=1)
    [loop] = await world.loops(1)
    async with steered(loop) as turn:
        async for _ in await turn.client.chat.completions.create(
            model="", messages=HI, stream=True
        ):
            await asyncio.sleep(1.2)
    world.on["main"] = STALLS
    with pytest.raises(APITimeoutError):
        await ask(loop, stream=True)


async def test_streams_that_are_under_way_neither_hide_a_death_nor_go_unseen(world):
    await world.define("spare")
    loops, world.on["main"] = await world.loops(12), keeps_alive(chunk({"content": "more"}))
    async with working(*asking(loops[6:], stream=True)):
        await world.has_judged(6)
        await world.fail_over(loops[:6])


async def test_a_first_token_later_than_slow_is_a_fault(world):
    await world.define("spare", slow=0.5)
    world.on["main"] = takes(0.8)
    async with working(*asking(await world.loops(6))) as (latest, runs):
        await until(lambda: latest() == {"spare"} and world.moves())
    assert {result for _, result in runs} <= {"main", "spare"}
    with refused("invalid_failover"):
        await world.define("spare", slow=0)


async def test_a_fleet_leaves_a_backup_that_dies_for_its_own_model(world):
    await world.define("spare", hold=600)
    await world.fail_over(loops := await world.loops(4))
    world.on = {"spare": DEAD}
    async with working(*asking(loops)) as (_, runs):
        await until(lambda: world.has_step("all"))
    assert ({result for _, result in runs}, await world.steps()) == ({"main"}, ["held", "all"])


@pytest.mark.parametrize("recovers", ["main", "spare"])
async def test_with_both_down_the_first_to_recover_serves_the_next_run(world, recovers):
    await world.define("spare")
    loops, world.on = await world.loops(6), {"main": DEAD, "spare": DEAD}
    await asyncio.gather(*map(ask, loops), return_exceptions=True)
    await until(lambda: world.is_in("failing"))
    del world.on[recovers]
    assert {await ask(loop) for loop in loops} == {recovers}


async def test_a_long_run_goes_back_to_a_model_that_failed_it_earlier(world):
    await world.define("spare")
    [loop] = await world.loops(1)
    async with steered(loop) as turn:
        for dead, serves in ("main", "spare"), ("spare", "main"):
            world.on = {dead: DEAD}
            answer = await turn.client.chat.completions.create(model="", messages=HI)
            assert answer.choices[0].message.content == serves


async def test_loops_of_one_turn_make_real_trials_and_one_that_hangs_widens_nothing(world):
    await world.define("spare", hold=1)
    keys = count()

    async def converse():
        return await ask(await world.steer.start(key=f"chat-{next(keys)}", definition="d"))

    async with working(*[lambda: converse() for _ in range(4)]) as (_, runs):
        await until(lambda: len(runs) >= 8)
        world.on["main"] = DEAD
        await until(world.moves)
        world.on["main"] = HANGS
        await until(lambda: world.has_step("held", 2))
        assert await world.steps() == ["held", "one loop", "held"]
        del world.on["main"]
        await until(lambda: world.has_step("all"))
    assert {result for _, result in runs} == {"main", "spare"}
    assert sum(seconds > 5 for seconds, _ in runs) == 1


@pytest.mark.parametrize("fallbacks", [(), ("spare",)])
@pytest.mark.parametrize("header", [{"retry-after": "2"}, {"retry-after-ms": "2000"}])
async def test_with_no_other_model_a_request_waits_as_long_as_it_is_told(world, fallbacks, header):
    await world.define(*fallbacks)
    [loop], times = await world.loops(1), []

    async def limited(request):
        times.append(monotonic())
        return await (answers if times[-1] >= times[0] + 2 else refuses(429, **header))(request)

    world.on = {"main": limited, "spare": DEAD}
    assert (await ask(loop), len(times)) == ("main", 2)


@pytest.mark.parametrize(
    "twice",
    [DEAD, refuses(409), refuses(429), refuses(400, **{"x-should-retry": "true"}), takes(60)],
)
async def test_what_the_sdk_would_have_sent_again_is_sent_again(world, twice):
    await world.define()
    [loop] = await world.loops(1)
    world.on["main"] = lambda request: (twice if len(world.asked) <= 2 else answers)(request)
    assert (await ask(loop, timeout=3), len(world.asked)) == ("main", 3)


async def test_an_interrupt_ends_the_wait_for_a_retry(world):
    await world.define()
    [loop], world.on["main"] = await world.loops(1), refuses(429, **{"retry-after": "100"})
    asked = asyncio.create_task(ask(loop))
    await until(lambda: world.asked)
    await loop.interrupt()
    with pytest.raises(TurnInterrupted):
        await asyncio.wait_for(asked, 30)


@pytest.mark.parametrize("lack", [refuses(400, "context_length_exceeded"), refuses(401)])
async def test_a_fallback_that_cannot_take_the_request_is_passed_by(world, lack):
    await world.define("small", "large")
    [first, *others], world.on["small"] = await world.loops(6), lack
    world.on["main"] = refuses(400, "context_length_exceeded")
    with pytest.raises(BadRequestError):
        await ask(first)
    await world.fail_over(others)
    assert (first.model_alias, await ask(first)) == ("small", "large")


@pytest.mark.parametrize(
    "unusable",
    [
        Model(provider="acme", name="keyless", base_url="https://keyless.invalid/v1"),
        Model(provider="anthropic", name="other-api", base_url="http://127.0.0.1:1"),
    ],
)
async def test_a_run_that_cannot_call_the_fleets_backup_takes_the_next(world, unusable):
    await world.define("first", "spare", models={"first": unusable})
    await world.fail_over(loops := await world.loops(4))
    assert (loops[0].model_alias, await ask(loops[0])) == ("first", "spare")


async def test_one_bad_host_moves_nothing_and_avoids_the_model_by_itself(world):
    await world.define("spare")
    healthy = await world.loops(1, await world.site.client(host="good"))
    world.on["main"] = lambda it: (DEAD if it.headers.get("x-pod") else answers)(it)
    assert await ask(*healthy) == "main"
    await world.has_judged(1)
    for _ in range(6):  # a connection for each job
        async with world.site.connect(host="bad") as steer:
            assert await ask(*await world.loops(1, steer), extra_headers={"x-pod": "1"}) == "spare"
    bad = await world.loops(4, await world.site.client(host="bad"))
    world.asked.clear()
    assert {await ask(loop, extra_headers={"x-pod": "1"}) for loop in bad * 5} == {"spare"}
    await world.has_judged(18)
    assert (world.asked.count("main") < 12, await world.moves()) == (True, [])
    assert await ask(*healthy) == "main"


async def test_one_customers_empty_account_moves_nothing_and_no_key_is_told(world):
    await world.define("spare")
    heard = await world.site.nats.subscribe(f"{world.site.prefix}.>")
    await world.site.flush()
    broke, loops = refuses(429, "insufficient_quota"), await world.loops(4)
    world.on["main"] = lambda it: (broke if "poor" in it.headers["authorization"] else answers)(it)
    rich, poor = ({f"{world.url}/main": key} for key in ("made-up-rich", "made-up-poor"))
    assert await ask(loops[0], rich) == "main"
    assert {await ask(loop, poor) for loop in loops * 3} == {"spare"}
    await world.has_judged(6)
    assert (await ask(loops[0], rich), await world.moves()) == ("main", [])
    said = b"".join([(await heard.next_msg()).data for _ in range(heard.pending_msgs)]).decode()
    assert '"key":"' in said
    assert "made-up" not in said and sha256(b"made-up-poor").hexdigest()[:8] not in said


@pytest.mark.parametrize("words", [("failover", "keep"), ("override",)])
async def test_keep_takes_the_trial_off_the_model_and_tries_no_return(world, words):
    await world.define("spare", hold=1)
    name = await world.fail_over(loops := await world.loops(4))
    del world.on["main"]
    await until(lambda: is_served_by(loops[0], "main"))
    await until(lambda: world.is_in("coming back"))
    done = await world.site.cli(*words, name, "--for", "8h", "--actor", "bo", check=True)
    assert "No return is tried until" in done.stdout
    world.asked.clear()
    async with working(*asking(loops)) as (_, runs):
        await until(lambda: len(runs) >= 40)  # which outlasts the hold
    report, last = await world.report(), (await world.moves())[-1]
    assert ({*world.asked}, report.state, last.actor) == ({"spare"}, "held", "bo")
    assert "bo keeps its loops on spare" in report.detail
    world.on["spare"] = DEAD
    assert {await ask(loop) for loop in loops * 2} == {"main"}
    assert (await world.moves())[-1] == last
    del world.on["spare"]
    await world.steer.keep_failover(name, expires_in=0.5)
    async with working(*asking(loops)):
        await until(lambda: world.has_step("all"))


async def is_served_by(loop, alias):
    return await ask(loop) == alias


@pytest.mark.parametrize("words", [("failover", "end"), ("revert",)])
async def test_end_sends_the_fleet_back_and_the_model_is_still_said_to_fail(world, words):
    await world.define("spare")
    name = await world.fail_over(loops := await world.loops(4))
    await world.site.cli(*words, name, "--actor", "bo", check=True)
    before = (await world.report()).requests
    await until(lambda: all(loop.model_alias == "main" for loop in loops))
    async with working(*asking(loops)) as (_, runs):  # a client stops avoiding it within a second
        await world.has_judged(before + 16)
    assert {result for _, result in runs} == {"spare"}
    report = await world.report()
    assert (report.state, [r.actor for r in await world.moves()][1:]) == ("failing", ["bo"])
    assert "bo ended its failover" in report.detail
    await world.steer.end_failover(name, expires_in=0.1)
    await world.fail_over(loops)


async def test_keep_and_end_are_only_for_failovers(world):
    await world.define("spare")
    await world.steer.override("mine", all=True, model="spare")
    for command in world.steer.keep_failover, world.steer.end_failover:
        with refused("bad_request"):
            await command("mine")
        with refused("unknown_override"):
            await command("nothing")


@pytest.mark.parametrize("when_model", [None, "main"])
async def test_under_a_persons_override_no_trial_is_claimed(world, when_model):
    await world.define("spare", hold=1)
    await world.fail_over(loops := await world.loops(4))
    await world.steer.override("mine", all=True, when_model=when_model, model="spare", wait=30)
    records = len(await world.moves())
    async with working(*asking(loops)) as (_, runs):
        await until(lambda: len(runs) >= 40)  # which outlasts the hold
    assert (len(await world.moves()), (await world.report()).state) == (records, "held")


async def test_three_agents_with_many_customers_keys_leave_a_provider_that_hangs(world):
    await world.define("spare")
    keys = ({f"{world.url}/main": f"made-up-{n}"} for n in count())
    jobs = [lambda loop=loop: ask(loop, next(keys)) for loop in await world.loops(3)]
    async with working(*jobs) as (_, runs):
        await until(lambda: len(runs) >= 24)
        world.on["main"] = HANGS
        [record] = await until(world.moves, 20)
    assert (record.data.evidence.faults, record.data.evidence.window >= 10) == (3, True)
