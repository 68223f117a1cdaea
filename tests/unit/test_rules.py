"""The rules that are loopsteer's own, the differences from the looprig harness among them."""

import pickle
from copy import copy

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeError, ChangeMode, ChangeModel
from loopsteer.domain import (
    Caps,
    Definition,
    Mode,
    Model,
    RuntimeCatalog,
    Sampling,
    Transport,
    bind,
)
from loopsteer.domain.binding import define
from loopsteer.domain.loop import Loop
from loopsteer.events import ModeChanged
from loopsteer.events.commands import Start
from loopsteer.events.record import encode
from tests.harness.samples import ASSISTANT, BACKUP, BALANCED, FAST, GATEWAY
from tests.harness.waiting import refused
from tests.harness.world import World, replayed


@pytest.fixture
def world():
    world = World(ASSISTANT)
    world.start()
    return world


def test_one_bad_item_refuses_the_whole_batch(world):
    with refused("invalid_effort", index=1, allowed=("none", "low", "medium")):
        world.change(ChangeModel("fast"), ChangeEffort("max"))
    assert world.commit("a") is None
    assert world.loops["a"].own.model_alias == "balanced"


def test_a_model_must_support_the_effort_that_it_keeps(world):
    with refused("invalid_effort", index=0, allowed=("low", "high")):
        world.change(ChangeModel("backup"))


@pytest.mark.parametrize(
    ("efforts", "said"),
    [(("none",), "only the effort none"), (("low", "high"), "the efforts low and high")],
)
def test_a_refused_effort_is_told_beside_those_that_the_model_has(efforts, said):
    models = {**ASSISTANT.models, "tiny": replace(FAST, name="tiny", efforts=efforts)}
    world = World(replace(ASSISTANT, models=models))
    world.start()
    with pytest.raises(ChangeError, match=f"tiny supports {said}, not max"):
        world.change(ChangeModel("tiny"), ChangeEffort("max"))


def test_a_mode_must_support_its_effort():
    with refused("invalid_effort", field="mode.effort"):
        bind(replace(ASSISTANT, modes=[Mode(name="work", model="backup")]))
    with refused("invalid_effort", field="effort"):
        bind(replace(ASSISTANT, effort="xhigh"))


@pytest.mark.parametrize(
    ("first", "last", "kind"),
    [
        (ChangeMode("nope"), ChangeMode("work"), "invalid_mode"),
        (ChangeModel("nope"), ChangeModel("fast"), "invalid_model"),
        (
            ChangeModel(replace(FAST, sampling=Sampling(effort="huge"))),
            ChangeModel("fast"),
            "invalid_model",
        ),
        (ChangeEffort("huge"), ChangeEffort("low"), "invalid_effort"),
    ],
)
def test_an_item_that_a_later_one_replaces_is_checked_too(world, first, last, kind):
    with refused(kind, index=0):
        world.change(first, last)


def test_a_mode_goes_first_wherever_it_stands_in_the_batch(world):
    event = world.change(ChangeEffort("high"), ChangeModel("backup"), ChangeMode("review"))
    assert isinstance(event, ModeChanged)
    assert (event.previous_mode, event.mode, event.model_alias, event.effort) == (
        "work",
        "review",
        "backup",
        "high",
    )


@pytest.mark.parametrize(
    "item",
    [ChangeMode("work"), ChangeModel("balanced"), ChangeModel(BALANCED), ChangeEffort("medium")],
)
def test_what_changes_nothing_journals_nothing(world, item):
    assert world.change(item) is None


def test_a_descriptor_cannot_claim_more_efforts_than_its_declaration(world):
    with refused("invalid_effort", allowed=("none", "low", "medium")):
        world.change(ChangeModel(replace(FAST, efforts=None)), ChangeEffort("max"))


def test_transports_are_checked_even_when_none_are_listed(world):
    with refused("invalid_model", cause="transport"):
        world.change(ChangeModel(replace(BACKUP, base_url="https://beta.example.com/")))


def test_a_mode_with_an_empty_tool_list_gets_none():
    bound = bind(replace(ASSISTANT, modes=[Mode(name="work", tools=[])]))
    assert bound.mode("work").tools == ()


@pytest.mark.parametrize(
    "url",
    [
        *(
            "https://a.example.com/?key=s3cret",
            "https://a.example.com#s3cret",
            "https://a.example.com?",
        ),
        *("https://s3cret@a.example.com", "https://a.example.com:s3cret", "http://local\nhost"),
        *(" https://a.example.com", "http://localhost\\@s3cret.example.com", "https://[::1"),
    ],
)
def test_a_url_that_could_hide_a_key_is_refused_and_not_repeated(url):
    with refused("invalid_model", cause="base_url") as raised:
        bind(Definition(name="d", model=replace(FAST, base_url=url)))
    assert "s3cret" not in repr(raised.value.problem)


def test_a_listed_transport_with_a_key_in_it_reaches_no_record():
    transports = [FAST.transport, Transport(base_url="https://u:s3cret@a.example.com")]
    assert b"s3cret" not in encode(define(Definition(name="d", model=FAST, transports=transports)))


@pytest.mark.parametrize(
    "name", ["Subagent", "StartAgent", "final_output", "_looprig_final_output", "looprig"]
)
def test_no_tool_or_harness_name_is_reserved(name):
    assert bind(Definition(name="d", model=FAST, tools=[name])).modes[0].tools == (name,)
    assert (
        RuntimeCatalog([replace(GATEWAY, agent_harness=name)]).resolve("worker").agent_harness
        == name
    )


def test_a_replay_restores_every_field_of_a_changed_model(world):
    sampling = Sampling(temperature=0, top_p=0.5, max_tokens=0, stop=["END"], effort="medium")
    model = Model(
        provider="acme", name="x", origin="catalog", caps=Caps(tools=True), sampling=sampling
    )
    world.change(ChangeModel(model))
    assert replayed(Loop, world.records["loop.a"]).own.model == model


def test_a_replay_refuses_a_gap(world):
    world.change(ChangeEffort("low"))
    world.change(ChangeEffort("high"))
    first, _, third = world.records["loop.a"]
    with pytest.raises(Exception, match=r"\(3, 2\)"):
        replayed(Loop, [first, third])


def test_a_decision_on_a_copy_leaves_the_replayed_loop_as_it_was(world):
    loop = replayed(Loop, world.records["loop.a"])
    (deciding := copy(loop)).change(world.fleet, [ChangeEffort("low")])
    assert [type(event) for event in deciding.pending_events] == [Loop.InferenceChanged]
    assert (loop.version, loop.setting.effort, loop.pending_events) == (1, "medium", [])


def test_start_never_resets_a_running_loop(world):
    world.define(Definition(name="other", model=FAST))
    loop = world.loops["a"]
    loop.start_again(world.fleet, Start(definition="assistant", mode="nope", revision=9))
    assert loop.decided() is None
    with refused("loop_exists"):
        loop.start_again(world.fleet, Start(definition="other"))
    with refused("loop_exists"):
        loop.restart(world.fleet, Start(definition="assistant"))


def test_redefine_keeps_what_a_live_change_chose_and_moves_the_rest(world):
    world.start("b")
    world.change(ChangeModel("fast"))
    newer = replace(FAST, name="small-2")
    world.define(replace(ASSISTANT, effort="low", models=dict(ASSISTANT.models, fast=newer)))
    assert world.handles["a"].definition.revision == 1
    assert (world.redefine().model.name, world.handles["a"].effort) == ("small-2", "low")
    assert world.redefine("b").model_alias == "balanced"
    assert world.redefine() is None


def test_redefine_refuses_what_the_new_revision_lacks(world):
    world.start("b", mode="review")
    world.change(ChangeModel("backup"), ChangeEffort("low"))
    world.define(replace(ASSISTANT, models={"balanced": BALANCED}, modes=[Mode(name="work")]))
    with refused("invalid_model", cause="alias"):
        world.redefine()
    with refused("invalid_mode", allowed=("", "work")):
        world.redefine("b")


def test_a_small_definition_that_binds_to_gigabytes_is_refused():
    modes = [Mode(name=f"m{n}") for n in range(10_000)]
    with refused("too_large"):
        define(
            Definition(
                name="d",
                model=FAST,
                tools=[f"t{n}" for n in range(30_000)],
                modes=modes,
                initial_mode="m0",
            )
        )


def test_values_handed_out_are_immutable(world):
    tools = ["a"]
    bound = bind(Definition(name="d", model=FAST, tools=tools, models={"fast": FAST}))
    tools.append("b")
    assert bound.modes[0].tools == ("a",)
    handle = world.start("b", labels={"env": "prod"})
    for mapping in (bound.models, handle.labels):
        with pytest.raises(TypeError):
            mapping["x"] = "y"
    with pytest.raises(AttributeError):
        handle.model.efforts.append("xhigh")
    assert pickle.loads(pickle.dumps(handle)) == handle
