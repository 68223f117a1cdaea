from typing import get_args

import msgspec
import pytest

from loopsteer.domain import (
    ChangeError,
    Definition,
    DefinitionError,
    Model,
    RuntimeCatalog,
    RuntimeCatalogError,
    RuntimeIdentity,
    bind,
)
from loopsteer.domain.models import model_fault
from loopsteer.events.commands import WireItem
from loopsteer.events.errors import CatalogKind
from loopsteer.events.parsing import convert
from tests.harness.cases import cases, load
from tests.harness.world import World


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


@cases("models")
def test_models(given, expect):
    fault = model_fault(convert(given, Model))
    assert ({"ok": False, "field": fault.field} if fault else {"ok": True}) == expect


@cases("definitions")
def test_definitions(given, expect):
    definition = convert(given, Definition)
    if "error" in expect:
        with pytest.raises(DefinitionError) as raised:
            bind(definition)
        found = {
            "error": raised.value.kind,
            "field": raised.value.field,
            "cause": raised.value.cause,
        }
        assert found == {"cause": None} | expect
    else:
        bound = bind(definition)
        modes = [
            plain(mode) | {"system": bound.effective_system(mode.name)} for mode in bound.modes
        ]
        assert {"ok": True, "initial_mode": bound.initial_mode, "modes": modes} == expect


@cases("changes")
def test_changes(given, expect):
    def view():
        return {
            part: plain(getattr(world.handles["a"], part)) for part in ("mode", "model", "effort")
        }

    world = World(convert(given["definition"], Definition))
    world.start(definition=given["definition"]["name"])
    assert view() == expect["initial"]
    for step, expected in zip(given["steps"], expect["steps"], strict=True):
        items = [{"mode": step["set_mode"]}] if "set_mode" in step else step["change"]
        found = {"result": "ok", "event": None}
        try:
            if world.change(*(convert(item, WireItem).item for item in items)):
                found["event"] = world.records["loop.a"][-1].action
        except ChangeError as refusal:
            found |= {"result": refusal.kind} | ({"cause": refusal.cause} if refusal.cause else {})
        assert found | view() == {"event": None} | expected


@cases("catalogs")
def test_catalogs(given, expect):
    def answer(resolve, query):
        try:
            return plain(resolve(**{"agent": ""} | query).as_tuple())
        except RuntimeCatalogError as error:
            return {"error": error.kind, "field": error.field}

    try:
        catalog = RuntimeCatalog(given["entries"])
    except RuntimeCatalogError as error:
        found = {"error": error.kind, "field": error.field}
    else:
        lists = {
            "resolve": [answer(catalog.resolve, query) for query in given.get("resolve", ())],
            "reverse": [
                answer(catalog.resolve_target, query) for query in given.get("reverse", ())
            ],
            "identities": [
                RuntimeIdentity(**fields).digest for fields in given.get("identities", ())
            ],
        }
        found = {"ok": True, "digest": catalog.digest} | {
            k: v for k, v in lists.items() if v or k in expect
        }
    assert found == expect


def test_the_cases_reach_every_kind_of_catalog_error():
    expected = [case["expect"] for case in load("catalogs")]
    answers = [
        *expected,
        *(a for e in expected for a in (*e.get("resolve", ()), *e.get("reverse", ()))),
    ]
    assert {a["error"] for a in answers if "error" in a} == {
        *get_args(CatalogKind),
        "invalid_model",
        "invalid_effort",
    }
