"""Every feature through every interface, on a small fleet and on a large one of another shape.

The large one has many definitions with long prompts, keyed loops with many labels, and overrides
that stand. No other benchmark has any of these.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from inspect import isawaitable
from itertools import count
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from aiohttp import ClientSession
from msgspec.structs import replace

from benchmarks.measure import Row, rate
from benchmarks.rig import Rig, new_rig
from loopsteer.client import ChangeModel, Steer, blocking
from tests.harness.processes import loopsteer
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect
from tests.harness.web import Web

SIZES, TIMES = (300, 30_000), 3
LOOPS_A_DEFINITION, TEAMS, OVERRIDES = 100, 100, 20
_numbers = count()


class Feature(NamedTuple):
    """One use of it, in each interface's words. Python's gets a Steer and a Controller."""

    subject: str
    body: dict[str, Any]
    path: str
    python: Callable[[Any, Any], Any]
    cli: str


def _features(n: int) -> Iterator[tuple[str, Feature]]:
    """`n` differs from one use to the next, so that each command changes something."""
    model, mode = ("fast", "balanced")[n % 2], ("review", "work")[n % 2]
    new, on_l1 = f"new{n}", partial(_command, "loops", "l1")
    yield (
        "Start a loop",
        _command(
            "loops",
            new,
            "start",
            {"definition": "d0"},
            lambda s, _: s.start(new, definition="d0"),
            f"start {new} --definition d0",
        ),
    )
    yield (
        "Change a model",
        on_l1(
            "change",
            {"changes": [{"model": model}]},
            lambda _, c: c.change(ChangeModel(model)),
            f"set l1 --model {model}",
        ),
    )
    yield (
        "Change a mode",
        on_l1("set_mode", {"mode": mode}, lambda _, c: c.set_mode(mode), f"set l1 --mode {mode}"),
    )
    yield (
        "Label a loop",
        on_l1(
            "label", {"labels": {"n": new}}, lambda _, c: c.label({"n": new}), f"label l1 n={new}"
        ),
    )
    terms = {"select": {"labels": {"team": "t99"}}, "set": {"model": model}}
    override = partial(_override, labels={"team": "t99"}, model=model)
    words = f"override x -l team=t99 --model {model}"
    yield (
        "Try an override",
        _command(
            "overrides",
            "x",
            "override",
            terms | {"dry_run": True},
            partial(override, dry_run=True),
            f"{words} --dry-run",
        ),
    )
    yield "Set an override", _command("overrides", "x", "override", terms, override, words)
    share = 10 + n % 2
    yield (
        "Step a rollout",
        _command(
            "definitions",
            "d0",
            "rollout",
            {"revision": 2, "percent": share},
            lambda s, _: s.rollout("d0", 2, percent=share),
            f"rollout d0 --revision 2 --percent {share}",
        ),
    )
    yield (
        "Show a loop",
        Feature("query.handle.l1", {}, "loops/l1", lambda s, _: s.handle("l1"), "show l1"),
    )
    yield (
        "A loop's history",
        Feature(
            "query.history.l2", {}, "loops/l2/history", lambda s, _: s.history("l2"), "history l2"
        ),
    )
    yield (
        "Explain a loop",
        Feature(
            "query.history.l2",
            {"explaining": 1},
            "loops/l2/history",
            lambda s, _: s.explain("l2"),
            "explain l2",
        ),
    )
    yield (
        "A loop's turns",
        Feature("query.turns.l2", {}, "loops/l2/turns", lambda s, _: s.turns("l2"), "turns l2"),
    )
    yield "List a hundredth of the loops", _query("loops", "ls -l team=t7", selector="team=t7")
    yield "List all loops", _query("loops", "ls")
    for listing in ("overrides", "definitions", "models"):
        yield f"List the {listing}", _query(listing, listing)
    yield "The log of overrides", _query("log", "log --type override", types=["override"])
    yield "A team's turns", _query("fleet_turns", "turns -l team=t7", selector="team=t7")
    yield "Usage by team", _query("usage", "usage --by label:team", by=["label:team"])
    yield "Export the journal", _query("journal", "export")


def _command(
    things: str, name: str, verb: str, body: dict[str, Any], python: Any, cli: str
) -> Feature:
    return Feature(f"cmd.{verb}.{name}.bench", body, f"{things}/{name}/{verb}", python, cli)


def _query(what: str, cli: str, **body: Any) -> Feature:
    return Feature(f"query.{what}", body, what, lambda s, _: getattr(s, what)(**body), cli)


def _override(steer: Any, _: object, **terms: Any) -> Any:
    return steer.override("x", **terms)


async def interfaces() -> AsyncIterator[Row]:
    small, large = [await _times(size) for size in SIZES]
    for name in small:
        few, many = (", ".join(f"{ms:,.1f}" for ms in of[name]) for of in (small, large))
        growth = max(big / little for big, little in zip(large[name], small[name], strict=True))
        yield Row(name, f"{many} ms", f"{few} ms", f"{growth:.1f}", "-", None)


async def _times(loops: int) -> dict[str, list[float]]:
    """In ms: over NATS, from async and blocking Python, over HTTP, and from the command line."""
    async with new_rig() as rig:
        rig.service()
        await _populate(rig, steer := await rig.client(), loops)
        web = rig.start(Web(rig.folder, rig.nats.url))
        http = await rig.enter(ClientSession(f"{web.url}/v1/", raise_for_status=True))
        with blocking.connect(rig.nats.url, actor="bench") as plain:
            ways = (
                partial(_over_nats, rig),
                partial(_awaited, steer, await steer.controller("l1")),
                partial(asyncio.to_thread, _blocking, plain, plain.controller("l1")),
                partial(_over_http, http),
                partial(asyncio.to_thread, _from_the_command_line, rig),
            )
            return {name: [await _time(name, way) for way in ways] for name, _ in _features(0)}


async def _time(name: str, way: Callable[[Feature], Awaitable[None]]) -> float:
    times = []
    for _ in range(TIMES):
        feature, began = dict(_features(next(_numbers)))[name], perf_counter()
        await way(feature)
        times.append((perf_counter() - began) * 1e3)
    return median(times)


async def _populate(rig: Rig, steer: Steer, loops: int) -> None:
    definitions = loops // LOOPS_A_DEFINITION
    for number in range(definitions):
        await steer.define(replace(ASSISTANT, name=f"d{number}", system="Be exact. " * 400))

    async def converse(number: int) -> None:
        labels = {f"key{k}": f"value{number % (k + 2)}" for k in range(10)}
        labels |= {"team": f"t{number % TEAMS}", "user": f"u{number}"}
        usage = {"input_tokens": number, "output_tokens": 50}
        for verb, body in (
            ("start", {"definition": f"d{number % definitions}", "labels": labels, "keyed": True}),
            ("turn_start", {"turn": "t"}),
            ("turn_end", {"turn": "t", "outcome": "done", "usage": usage}),
        ):
            await rig.send(f"loopsteer.cmd.{verb}.l{number}.bench", json.dumps(body).encode())

    await rate(converse, loops, loops)
    await steer.define(replace(ASSISTANT, name="d0", system="Be brief."), percent=5)
    for team in range(50, 50 + OVERRIDES):
        await steer.override(f"o{team}", labels={"team": f"t{team}"}, effort="high")
    await steer.await_override(f"o{team}")
    await collect(steer.log(types="override"))  # so that the index is built


async def _all_pages(ask: Callable[[dict[str, Any]], Awaitable[Any]], body: dict[str, Any]) -> None:
    while True:
        reply = await ask(body)
        assert reply["ok"], reply
        if reply.get("next") is None:
            return
        body = body | {"after": reply["next"]}


async def _over_nats(rig: Rig, feature: Feature) -> None:
    async def ask(body: dict[str, Any]) -> Any:
        subject = f"loopsteer.{feature.subject}"
        reply = await rig.connection.request(subject, json.dumps(body).encode(), 30)
        return json.loads(reply.data)

    await _all_pages(ask, feature.body)


async def _over_http(http: ClientSession, feature: Feature) -> None:
    async def ask(body: dict[str, Any]) -> Any:
        if feature.subject.startswith("cmd."):
            return await (await http.post(feature.path, json=body)).json()
        return await (await http.get(feature.path, params=body)).json()

    await _all_pages(ask, feature.body)


async def _awaited(steer: Steer, loop: Any, feature: Feature) -> None:
    result = feature.python(steer, loop)
    await (result if isawaitable(result) else collect(result))


def _blocking(steer: Any, loop: Any, feature: Feature) -> None:
    if isinstance(result := feature.python(steer, loop), Iterator):
        list(result)


def _from_the_command_line(rig: Rig, feature: Feature) -> None:
    loopsteer(*feature.cli.split(), url=rig.nats.url, check=True, timeout=300)
