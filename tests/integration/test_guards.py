"""A safety rule gives the same refusal through every interface, and `force` passes it."""

import json

import pytest
from msgspec.structs import replace

from loopsteer.cli.commands.running import SAMPLE
from loopsteer.client import ChangeError, ChangeModel
from loopsteer.projections import VerificationError, replay
from tests.harness.processes import loopsteer
from tests.harness.samples import ASSISTANT, FAST
from tests.harness.waiting import collect, refused

WITHOUT_BACKUP = SAMPLE.read_text().replace("[models.backup]", "[models.other]")


class Cli:
    def __init__(self, site, steer, file):
        self.site, self.file = site, file

    async def override(self, selector, force=False, reason="r", when_model=None, **parts):
        given = parts | {"label": selector, "reason": reason, "when-model": when_model}
        words = [f"--{name}={value}" for name, value in given.items() if value]
        return (await self._run("override", "inc", *words, force=force)).get("error")

    async def redefine(self, force=False):
        failed = (await self._run("apply", self.file, "--redefine", force=force))["not_moved"]
        return failed[0] if failed else None

    async def _run(self, *words, force):
        done = await self.site.cli(*words, "--json", *["--force"] * force)
        reply = json.loads(done.stdout)
        assert reply["ok"] == (done.returncode == 0)
        return reply


class Python:
    def __init__(self, site, steer, file):
        self.steer = steer

    async def override(self, selector, **options):
        return await self._refusal(self.steer.override("inc", selector=selector, **options))

    async def redefine(self, force=False):
        return await self._refusal((await self.steer.controller("a")).redefine(force=force))

    async def _refusal(self, call):
        try:
            await call
        except ChangeError as refusal:
            return {"kind": refusal.kind, "message": refusal.message}
        return None


class Wire:
    def __init__(self, site, steer, file):
        self.site = site

    async def override(self, selector, force=False, reason="r", when_model=None, **parts):
        body = {"select": {"selector": selector}, "set": parts, "when_model": when_model}
        body |= {"force": force, "reason": reason}
        return (await self.site.ask("cmd.override.inc.ana", body)).get("error")

    async def redefine(self, force=False):
        return (await self.site.ask("cmd.redefine.a.ana", {"force": force})).get("error")


@pytest.fixture
async def interfaces(site, tmp_path):
    """The loop `a` has fled to the backup, which the latest revision lacks."""
    await site.serve()
    await site.cli("apply", SAMPLE)
    steer = await site.client()
    await steer.start("a", definition="assistant", labels={"env": "prod"})
    await steer.override("inc", selector="env=prod", model="backup", wait=30)
    (file := tmp_path / "fleet.toml").write_text(WITHOUT_BACKUP)
    await site.cli("apply", file)
    return steer, [interface(site, steer, file) for interface in (Cli, Python, Wire)]


GUARDED = {
    "a revision without the backup": ("redefine", {}, "override_lost"),
    "a slip in the model": (
        "override",
        {"selector": "env=prod", "model": "bakup"},
        "override_lost",
    ),
    "a slip in the mode": ("override", {"selector": "env=prod", "mode": "reveiw"}, "override_lost"),
    "a slip in the selector": (
        "override",
        {"selector": "env=prdo", "model": "backup"},
        "override_lost",
    ),
    "a slip in when_model": (
        "override",
        {"selector": "env=prod", "model": "backup", "when_model": "balancd"},
        "override_lost",
    ),
    "when_model with no model": (
        "override",
        {"selector": "env=prod", "mode": "review", "when_model": "balanced"},
        "bad_request",
    ),
    "no selector": ("override", {"selector": "env prod", "model": "fast"}, "bad_request"),
    "an escape in the reason": (
        "override",
        {"selector": "env=prod", "model": "fast", "reason": "\x1b[2J"},
        "bad_request",
    ),
}


@pytest.mark.parametrize(("verb", "options", "kind"), GUARDED.values(), ids=GUARDED)
async def test_every_interface_gets_the_same_refusal(site, interfaces, verb, options, kind):
    (steer, all_three), length = interfaces, await site.journal_length()
    errors = [await getattr(interface, verb)(**options) for interface in all_three]
    assert {(error["kind"], error["message"]) for error in errors} == {(kind, errors[0]["message"])}
    added = [entry.record.subject async for entry in steer.journal()][length:]
    # `apply --redefine` stores its rollout, which is for the loops that can move.
    assert added == (["assistant"] if verb == "redefine" else [])


@pytest.mark.parametrize("interface", range(3), ids=["cli", "python", "wire"])
@pytest.mark.parametrize("case", [*GUARDED.values()][:2], ids=[*GUARDED][:2])
async def test_force_passes_a_guard_and_is_recorded(interfaces, interface, case):
    (steer, all_three), (verb, options, _) = interfaces, case
    error = await getattr(all_three[interface], verb)(**options, force=True)
    assert error is None or error["kind"] == "invalid_model"  # the command line's word on the loop
    await steer.await_override("inc")
    assert (await steer.handle("a")).model_alias == "balanced"
    assert sum(entry.record.force for entry in await collect(steer.journal())) == 1


async def test_new_terms_may_select_fewer_loops_but_drop_none_that_they_select(steer, loop):
    await steer.define(replace(ASSISTANT, name="other", models={**ASSISTANT.models, "own": FAST}))
    await steer.start("b", definition="other")
    await steer.override("inc", all=True, model="backup")
    with refused("override_lost", cause="invalid_model"):
        await steer.override("inc", all=True, model="own")
    await steer.override("inc", definition="other", model="own", wait=30)
    assert [handle.model_alias for handle in await collect(steer.loops())] == ["balanced", "own"]


def test_an_empty_export_takes_force_in_python_as_on_the_command_line(tmp_path):
    (empty := tmp_path / "journal.jsonl").touch()
    with pytest.raises(VerificationError) as raised:
        [*replay([])]
    error = json.loads(loopsteer("verify", empty, "--json").stdout)["error"]
    assert (error["kind"], error["message"]) == (raised.value.kind, f"{empty}: {raised.value}")
    assert ([*replay([], force=True)], loopsteer("verify", empty, "--force").returncode) == ([], 0)


async def test_a_turn_that_its_agent_withdraws_stays_in_sight(site, steer, loop):
    await site.ask("cmd.turn_start.a.bot", {"turn": "t"})
    await site.ask("cmd.turn_end.a.bot", {"turn": "t", "outcome": "withdrawn"})
    assert [(turn.turn, turn.outcome) for turn in await collect(steer.turns("a"))] == [
        ("t", "withdrawn")
    ]


async def test_the_present_mode_gives_up_what_was_chosen_and_that_is_a_change(steer, loop):
    for alias in ("fast", "balanced"):
        await loop.change(ChangeModel(alias))
    assert [(await loop.set_mode("work")).changed for _ in range(2)] == [True, False]
    await steer.define(replace(ASSISTANT, model="fast"))
    assert (await loop.redefine()).handle.model_alias == "fast"


async def test_a_traceparent_of_the_forbidden_version_is_left_out(site, steer, loop):
    headers = {"traceparent": f"ff-{'a' * 32}-{'b' * 16}-01"}
    await site.ask("cmd.set_mode.a.ana", {"mode": "review"}, headers=headers)
    assert (await anext(steer.history("a", after=1))).traceparent is None
