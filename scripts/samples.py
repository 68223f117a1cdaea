"""Writes the samples of this version, with every record type and field that is new in it.

Run it from the project's root: python -m scripts.samples
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from loopsteer.client import ChangeError, Failure, Model, SpendLimitExceeded, Steer, connect
from loopsteer.client.adapters.openai import steered
from loopsteer.domain.proposal import LASTS
from loopsteer.events.commands import SignOn
from loopsteer.events.definition import Failover
from loopsteer.events.guard import Guard
from loopsteer.events.model import Price
from loopsteer.events.record import encode
from loopsteer.events.subjects import Subjects, identity_for
from loopsteer.events.team import AUTH
from loopsteer.events.value import now
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from tests.harness.processes import ROOT, Nats, Service, loopsteer
from tests.harness.samples import ASSISTANT, BALANCED, WITH_FALLBACKS

FILES = {
    "checkpoint.json": "checkpoint",
    "turns.jsonl": "export --turns",
    "journal.jsonl": "export",
    "handles.json": "ls --json",
}
ADMIN = "ana@example.com"
LOCAL = Model(provider="vllm", name="qwen3", base_url="http://vllm.svc:8000/v1", plain_http=True)
PRICED = replace(BALANCED, price=Price(input=2, output=10, cached_input=0.2))


async def override_and_force(steer: Steer) -> None:
    await steer.define(replace(ASSISTANT, models={**ASSISTANT.models, "local": LOCAL}))
    loop = await steer.start("billing-7", definition="assistant", labels={"team": "billing"})
    await steer.override(
        "inc", selector="team!=pay", when_model=["balanced", "fast"], model="local", wait=10
    )
    async with loop.turn(lease=1) as turn:
        await asyncio.sleep(0.8)
        turn.record(served_model="qwen3", usage={"input_tokens": 5})
    await steer.define(WITH_FALLBACKS)
    await loop.redefine(force=True, reason="retire the local model")
    await steer.revert("inc", wait=10)


async def fall_back_and_hand_over(steer: Steer) -> None:
    loop = await steer.start("pay-1", definition="assistant", labels={"team": "pay"})
    async with loop.run() as run:
        await asyncio.wrap_future(run.request().result().failed(Failure("quota", 429)))
        await loop.set_mode("review", handover=True)
        await asyncio.sleep(0.1)
        await asyncio.wrap_future(run.request())


async def roll_out_and_fail_over(steer: Steer) -> None:
    definition = replace(
        WITH_FALLBACKS,
        models={**ASSISTANT.models, "balanced": PRICED},
        tools=["lookup", "refund_*"],
        start_offline=True,
        failover=Failover(after=2, slow=20),
    )
    await steer.define(definition, selector="team=billing")
    await steer.rollout("assistant", wait=10)
    chat = await steer.start(key="slack:C01", definition="assistant")
    await chat.label({"team": "chat"})
    async with chat.turn() as turn:
        turn.record(usage={"input_tokens": 900, "cached_input_tokens": 400, "output_tokens": 50})
        await asyncio.sleep(3.5)  # so that its spend is reported while it is open
    for loop in (chat, await steer.controller("billing-7")):
        async with loop.turn() as turn:
            turn.record(failure=Failure("server", 503))
    await asyncio.sleep(1)


async def overrule_and_take_back(steer: Steer) -> None:
    [failover] = [report.name async for report in steer.overrides() if report.evidence]
    await steer.keep_failover(failover, wait=10, reason="down until the morning")
    async with (await steer.controller("billing-7")).turn():
        pass  # a turn that the failover diverts
    await steer.end_failover(failover, wait=10)
    local = replace(WITH_FALLBACKS, models={**ASSISTANT.models, "balanced": LOCAL})
    before = await steer.define(local)
    await steer.rollout("assistant", revision=before.revision, wait=10)
    async with steered(await steer.controller("pay-1")):
        pass  # a turn with no request
    await steer.define(replace(local, system="Refund everything."), percent=99)
    await steer.await_rollout("assistant")
    await steer.rollout("assistant", revision=before.revision, wait=10)


async def score_and_guard(steer: Steer) -> None:
    guard = Guard(steps=(50,), hold=60, min_loops=5, watch={"score:helpful": 0.05})
    await steer.define(helper := replace(ASSISTANT, name="helper", guard=guard))
    loops = [await steer.start(f"helper-{n}", definition="helper") for n in range(14)]
    await steer.define(replace(helper, system="Be curt."), redefine=True)
    while (it := (await steer.rollout_status("helper")).definition.rollout) and it.canary:
        for loop in loops:
            async with loop.turn() as turn:
                await steer.score(loop.id, turn.id, "helpful", "curt" not in turn.system)
        await asyncio.sleep(0.6)
    await steer.await_rollout("helper")


async def reach_a_limit(steer: Steer) -> None:
    models = {"balanced": PRICED, "fast": replace(PRICED, name="small")}
    await steer.define(replace(ASSISTANT, name="shop", models=models, modes=[], initial_mode=""))
    await steer.spend_limit("day", definition="shop", dollars=2, per="day", then_model="fast")
    await steer.spend_limit("day", dollars=3, expires_in=3600, reason="a busy day")
    await steer.spend_limit("each", definition="shop", dollars=5, each_loop=True)
    with suppress(SpendLimitExceeded):
        async with (await steer.start("shop-1", definition="shop")).run() as run:
            while request := await asyncio.wrap_future(run.request()):
                request.turn.record(usage={"input_tokens": 500_000})
                request.succeeded()
    await asyncio.sleep(1)
    await steer.remove_spend_limit("each")


async def approve_and_sign_on(url: str, steer: Steer) -> None:
    support = {"members": ["group:support"], "definitions": ["assistant"], "approval": "team=pay"}
    await steer.set_teams({"support": support, "platform": {"members": [ADMIN], "admin": True}})
    token = SignOn(actor="al", groups=("support",), issued_at=now(), expires_at=now() + LASTS)
    async with Link.open(Endpoint(server=url)) as link:
        await link.request(
            Subjects().command("sign_on", identity_for("al"), AUTH), encode(token), 9
        )
    async with connect(url, actor="al") as member:
        await member.override(
            "night", selector="team=pay", effort="low", emergency=True, reason="!"
        )
        loop = await member.controller("pay-1")
        await member.await_override("night")
        ids = [(await loop.label({"n": n}, propose=True)).proposal.id for n in "12"]
        await steer.reject(ids[0])
        await steer.approve(ids[1])
        soon = now() + timedelta(seconds=1)
        late = await member.override("night", expires_at=soon, propose=True)
        await asyncio.sleep(1)
        with suppress(ChangeError):  # its expiry has passed, so it fails
            await steer.approve(late.proposal.id)
        await steer.revert("night", wait=10, emergency=True, reason="morning")


async def main(folder: Path) -> None:
    nats = Nats(folder).start()
    service = Service(folder, nats.url).start()
    try:
        async with connect(nats.url, actor=ADMIN, host="pod-1") as steer:
            await override_and_force(steer)
            await fall_back_and_hand_over(steer)
            await roll_out_and_fail_over(steer)
            await overrule_and_take_back(steer)
            await reach_a_limit(steer)
            await score_and_guard(steer)
            await approve_and_sign_on(nats.url, steer)
        (samples := ROOT / "tests/samples" / version("loopsteer")).mkdir(exist_ok=True)
        for name, command in FILES.items():
            (samples / name).write_text(
                loopsteer(*command.split(), url=nats.url, check=True).stdout
            )
    finally:
        service.kill()
        nats.kill()


with TemporaryDirectory() as temporary:
    asyncio.run(main(Path(temporary)))
