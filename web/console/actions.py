"""The buttons that a screen offers: what can be done now, and by this user."""

from typing import NamedTuple
from urllib.parse import urlencode

from ...events import commands
from ...events.loop import Handle
from ...events.override import OverrideReport
from ...events.rollout import DefinitionReport
from ...events.spend_limit import SpendLimitReport
from .visit import Visit


class Form(NamedTuple):
    label: str
    command: commands.Command  # one of its kind, which is tried to learn who may send it
    dangerous: bool = False


FORMS = {
    "change": Form("Change", commands.Change(changes=[])),
    "interrupt": Form("Interrupt", commands.Interrupt(), dangerous=True),
    "stop": Form("Stop", commands.Stop(), dangerous=True),
    "override": Form("New override", commands.SetOverride()),
    "share": Form("Widen or narrow", commands.SetOverride()),
    "extend": Form("Extend", commands.SetOverride()),
    "revert": Form("Revert", commands.Revert(), dangerous=True),
    "keep_failover": Form("Keep", commands.KeepFailover()),
    "end_failover": Form("End", commands.EndFailover(), dangerous=True),
    "rollout": Form("Roll out", commands.SetRollout()),
    "widen": Form("Widen", commands.SetRollout()),
    "back": Form("Go back", commands.SetRollout(), dangerous=True),
    "spend_limit": Form("Raise or lower", commands.SetSpendLimit(dollars=0)),
    "remove_spend_limit": Form("Remove", commands.RemoveSpendLimit(), dangerous=True),
}
_ANY_NAME = "console"


class Action(NamedTuple):
    form: Form
    address: str


async def on_loop(visit: Visit, handle: Handle) -> list[Action]:
    forms = {"running": ["change", "interrupt", "stop"], "stopping": ["interrupt"]}
    return await _allowed(visit, handle.id, forms.get(handle.status, []))


async def on_overrides(visit: Visit) -> list[Action]:
    return await _allowed(visit, "", ["override"])


async def on_override(visit: Visit, report: OverrideReport) -> list[Action]:
    by_hand = ["share", "extend", "revert"] if report.expires_at else ["share", "revert"]
    forms = ["keep_failover", "end_failover"] if report.evidence else by_hand
    return await _allowed(visit, report.name, forms if report.active else [])


async def on_definition(visit: Visit, report: DefinitionReport) -> list[Action]:
    in_canary = report.rollout and report.rollout.canary
    forms = ["widen", "back", "rollout"] if in_canary else ["rollout"]
    return await _allowed(visit, report.name, forms)


async def on_limit(visit: Visit, report: SpendLimitReport) -> list[Action]:
    return await _allowed(visit, report.name, ["spend_limit", "remove_spend_limit"])


async def _allowed(visit: Visit, name: str, forms: list[str]) -> list[Action]:
    query = f"?{urlencode({'name': name})}" if name else ""
    return [
        Action(FORMS[form], f"/change/{form}{query}")
        for form in forms
        if await visit.may(FORMS[form].command, name or _ANY_NAME)
    ]
