import json

import pytest

from loopsteer.client import ChangeModel
from loopsteer.events.selector import matches, requirements
from tests.harness.waiting import collect, refused

FLEET = {"a": {"env": "prod", "team": "pay"}, "b": {"env": "staging", "canary": ""}, "c": {}}
SELECTED = {
    "env=prod": "a",
    "env==prod": "a",
    " env = prod ": "a",
    "team!=pay": "bc",
    "env in (prod, staging)": "ab",
    "env in(prod),team": "a",
    "env notin (prod,dev)": "bc",
    "canary": "b",
    "canary=": "b",
    "! canary": "ac",
    "env,!canary,team != x": "a",
    "env=prod,env=staging": "",
}


@pytest.mark.parametrize(("selector", "loops"), SELECTED.items())
def test_a_selector_means_what_it_does_to_kubectl(selector, loops):
    assert "".join(name for name, labels in FLEET.items() if matches(labels, {}, selector)) == loops


@pytest.mark.parametrize(
    "slip",
    [
        *("", "env=prod,", "env prod", "env:prod", "=prod", "env===prod", "team!=", "!env=prod"),
        *("env=prod team=pay", "env=prod;team=pay", 'env="prod"', "env=prod*", "env=a|b", "n>1"),
        *("env in ()", "env in (a,)", "env in prod", "env in (a", "env=~prod"),
    ],
)
def test_what_would_match_nothing_in_silence_is_refused(slip):
    with refused("bad_request", field="selector"):
        requirements(slip)


@pytest.fixture
async def fleet(steer):
    for name, labels in FLEET.items():
        await steer.start(name, definition="assistant", labels=labels)


async def test_every_interface_lists_by_selector(site, steer, fleet):
    listed = json.loads((await site.cli("ls", "-l", "team!=pay", "-l", "env", "--json")).stdout)
    asked = await site.ask("query.loops", {"selector": "team!=pay,env"})
    assert [h["id"] for h in (*listed["handles"], *asked["handles"])] == ["b", "b"]
    assert [h.id for h in await collect(steer.loops(selector="team!=pay,env"))] == ["b"]
    assert (await site.cli("ls", "-l", "env prod")).returncode == 2


async def test_every_override_takes_the_newest_type_and_a_plain_selector_becomes_labels(
    site, steer, fleet
):
    await steer.override("plain", selector="env==prod, team in (pay)", effort="low", wait=30)
    await site.cli("override", "rich", "-l", "team!=pay", "--mode", "review")
    late = await steer.start("d", definition="assistant")
    records = [e.record for e in await collect(steer.journal()) if e.record.kind == "override"]
    assert [(r.type[-2:], r.data.select.labels) for r in records] == [
        ("v2", FLEET["a"]),
        ("v2", {}),
    ]
    assert [h.id for h in await collect(steer.loops(mode="review"))] == ["b", "c", late.id]


async def test_an_override_replaces_each_model_that_it_names(site, steer, fleet):
    await (await steer.controller("b")).change(ChangeModel("fast"))
    options = "--when-model", "balanced", "--when-model", "fast", "--model", "backup"
    assert "balanced or fast" in (await site.cli("override", "inc", "--all", *options)).stdout
    assert {handle.model_alias for handle in await collect(steer.loops())} == {"backup"}
