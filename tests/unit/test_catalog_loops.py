import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from loopsteer.client import ChangeEffort, ChangeError, ChangeMode, ChangeModel, RuntimeChoice
from loopsteer.domain import ModelOption, RuntimeCatalog
from loopsteer.events import EFFORTS
from tests.harness.samples import BACKUP, BALANCED, FAST, GATEWAY, MANAGED, WORKER
from tests.harness.waiting import refused
from tests.harness.world import World

ITEMS = st.one_of(
    st.sampled_from(["", "work", "plan", "nope"]).map(ChangeMode),
    st.sampled_from(["big", "spare", "fixed", "own", "big@high", BALANCED, FAST]).map(ChangeModel),
    st.sampled_from(EFFORTS).map(ChangeEffort),
)


def started(definition=WORKER, **choice):
    world = World(definition)
    world.publish("workers", [GATEWAY, MANAGED])
    world.start(definition="worker", runtime=RuntimeChoice(catalog="workers", **choice))
    return world


@given(
    st.sampled_from(["big", "spare", "fixed", "own"]),
    st.lists(st.lists(ITEMS, min_size=1, max_size=3), max_size=15),
)
def test_no_commands_take_a_loop_outside_its_entry_and_source(alias, batches):
    world, catalog = started(alias=alias), RuntimeCatalog([GATEWAY, MANAGED])
    first = world.handles["a"].runtime
    for batch in batches:
        try:
            world.change(*batch)
        except ChangeError:
            assert world.commit("a") is None
        handle = world.handles["a"]
        option = GATEWAY.option(handle.model_alias)
        assert handle.effort in (option.efforts or [option.default_effort])
        assert handle.model == option.target.at_effort(handle.effort)
        effort = handle.effort if option.efforts else None
        assert (
            handle.runtime
            == catalog.resolve(
                "worker", source=first.source, alias=option.alias, effort=effort
            ).as_tuple()
        )


@given(st.from_regex(r"https://[a-z]{1,9}\.example\.org(/v[0-9])?", fullmatch=True))
def test_an_endpoint_changes_the_entries_but_not_the_digest(url):
    big, *others = GATEWAY.models
    moved = replace(
        GATEWAY, models=[replace(big, target=replace(big.target, base_url=url)), *others]
    )
    old, new = RuntimeCatalog([GATEWAY]), RuntimeCatalog([moved])
    assert old.digest == new.digest
    assert old.entries != new.entries


def test_every_mode_takes_the_tuple():
    world = started(alias="spare", effort="high")
    world.change(ChangeModel("big"))
    event = world.change(ChangeMode("plan"))
    assert (event.model, event.runtime.target_alias) == (BACKUP.at_effort("high"), "spare@high")


def test_a_managed_loop_changes_only_its_mode():
    world = started(harness="codex")
    event = world.change(ChangeMode("plan"))
    assert (event.mode, event.model, event.effort) == ("plan", None, "none")
    with refused("invalid_model"):
        world.change(ChangeModel("big"))
    with refused("invalid_effort"):
        world.change(ChangeEffort("none"))


@pytest.mark.parametrize("transports", [[], [BALANCED.transport]])
def test_listed_transports_bind_a_catalogs_targets(transports):
    strict = replace(WORKER, transports=transports)
    with refused("invalid_model", cause="transport"):
        started(strict, alias="spare")
    with refused("invalid_model", cause="transport"):
        started(strict).change(ChangeModel("spare"), ChangeEffort("low"))


def test_redefine_follows_the_catalogs_defaults_but_keeps_the_harness():
    world = started()
    world.publish(
        "workers",
        [replace(GATEWAY, default=False, default_model="spare"), replace(MANAGED, default=True)],
    )
    world.redefine()
    handle = world.handles["a"]
    assert (handle.catalog.revision, handle.runtime.agent_harness, handle.model_alias) == (
        2,
        "claude",
        "spare",
    )


def test_a_loop_that_was_moved_off_an_alias_outlives_its_retirement():
    world = started(alias="spare")
    without = replace(GATEWAY, models=[o for o in GATEWAY.models if o.alias != "spare"])
    world.publish("workers", [without])
    with refused("unknown_model"):
        world.redefine()
    world.change(ChangeModel("big"), ChangeEffort("high"))
    moved = world.redefine()
    assert (moved.catalog.revision, moved.model_alias, moved.effort) == (2, "big", "high")
    assert world.change(ChangeMode("plan")).runtime.target_alias == "big"


@pytest.mark.parametrize("choice", [{}, {"alias": "big"}])
def test_redefine_never_changes_the_credentials(choice):
    world = started(**choice)
    world.publish("workers", [replace(GATEWAY, source="native")])
    with refused("unknown_source"):
        world.redefine()


def test_the_effort_that_a_loop_started_on_stays_open_to_it():
    world = World(WORKER)
    generous = ModelOption(alias="big", target=FAST, default_effort="low", efforts=["low", "high"])
    world.publish("workers", [replace(GATEWAY, models=[generous])])
    world.start(definition="worker", runtime=RuntimeChoice(catalog="workers", effort="high"))
    world.change(ChangeEffort("low"))
    assert world.change(ChangeEffort("high")).effort == "high"


def test_an_omitted_effort_is_not_an_explicit_none():
    catalog = RuntimeCatalog([GATEWAY])
    assert catalog.resolve("worker").effort == "medium"
    with refused("incompatible_effort"):
        catalog.resolve("worker", effort="none")


def test_an_error_names_the_entry_and_not_the_value():
    with refused("invalid_identifier", index=1) as raised:
        RuntimeCatalog([GATEWAY, replace(MANAGED, profile="s3cret/../x")])
    assert "s3cret" not in repr(raised.value.problem)
