from msgspec.structs import replace

from loopsteer.client import ChangeMode, RuntimeChoice
from tests.harness.samples import GATEWAY, WORKER


async def started(steer, small_model):
    await steer.define(WORKER)
    await steer.publish_catalog("workers", [replace(GATEWAY, small_model=small_model)])
    choice = RuntimeChoice(catalog="workers", alias="big")
    return await steer.start("w", definition="worker", runtime=choice)


async def test_a_run_on_the_small_model_keeps_the_mode_and_is_recorded_so(steer):
    loop, small = await started(steer, "spare"), GATEWAY.option("spare")
    await loop.change(ChangeMode("plan"))
    async with loop.run(small_model=True) as run:
        assert (run.model.name, run.effort) == (small.target.name, small.default_effort or "none")
        assert run.mode == "plan"
    turn = await anext(steer.turns("w"))
    assert (turn.fallback, turn.model) == ("spare", small.target.name)
    assert loop.fallbacks == ()  # so a run whose own model fails does not go there


async def test_an_override_that_moves_loops_off_the_small_model_wins(steer):
    loop = await started(steer, "spare")
    await steer.override("off", model="big", when_model="spare", all=True, wait=30)
    loop = await steer.controller("w")
    async with loop.run(small_model=True) as run:
        assert run.model == loop.model


async def test_a_small_model_that_names_no_option_is_the_loops_own(steer):
    loop = await started(steer, "dangling")
    async with loop.run(small_model=True) as run:
        assert run.model == loop.model
