"""The buttons that a screen offers: what can be done now, and by this user."""

from typing import NamedTuple
from urllib.parse import urlencode

from ...events import commands
from ...events.loop import Handle
from ...events.override import OverrideReport
from ...events.rollout import DefinitionReport
from ...events.spend_limit import SpendLimitReport
from .visit import Visit

Target = Handle | OverrideReport | DefinitionReport | SpendLimitReport | None


class Form(NamedTuple):
    label: str
    title: str  # with {} for the name of its target
    command: commands.Command  # one of its kind, which is tried to learn who may send it
    dangerous: bool = False


FORMS = {
    "change": Form("Change", "Change {}", commands.Change(changes=[])),
    "interrupt": Form("Interrupt", "Interrupt {}", commands.Interrupt(), True),
    "stop": Form("Stop", "Stop {}", commands.Stop(), True),
    "override": Form("New override", "New override {}", commands.SetOverride()),
    "share": Form("Widen or narrow", "Widen or narrow {}", commands.SetOverride()),
    "extend": Form("Extend", "Extend {}", commands.SetOverride()),
    "revert": Form("Revert", "Revert {}", commands.Revert(), True),
    "keep_failover": Form("Keep", "Keep {}", commands.KeepFailover()),
    "end_failover": Form("End", "End {}", commands.EndFailover(), True),
    "rollout": Form("Roll out", "Roll out {}", commands.SetRollout()),
    "widen": Form("Widen", "Widen the canary of {}", commands.SetRollout()),
    "back": Form("Go back", "Take back the canary of {}", commands.SetRollout(), True),
    "spend_limit": Form("Raise or lower", "Change the limit {}", commands.SetSpendLimit(dollars=0)),
    "remove_spend_limit": Form("Remove", "Remove the limit {}", commands.RemoveSpendLimit(), True),
}
_ANY_NAME = "console"


class Action(NamedTuple):
    form: Form
    address: str


def forms_for(target: Target) -> list[str]:
    """Returns the forms that apply to something as it is now."""
    match target:
        case None:
            return ["override"]
        case Handle(status="running"):
            return ["change", "interrupt", "stop"]
        case Handle(status="stopping"):
            return ["interrupt"]
        case OverrideReport(active=True) if target.evidence:
            return ["keep_failover", "end_failover"]
        case OverrideReport(active=True):
            return ["share", "extend", "revert"] if target.expires_at else ["share", "revert"]
        case DefinitionReport(rollout=rollout):
            return ["widen", "back", "rollout"] if rollout and rollout.canary else ["rollout"]
        case SpendLimitReport():
            return ["spend_limit", "remove_spend_limit"]
    return []


async def on(visit: Visit, target: Target) -> list[Action]:
    """Returns the buttons for a target, or with None the one for a new override."""
    name = target.id if isinstance(target, Handle) else target.name if target else ""
    query = f"?{urlencode({'name': name})}" if name else ""
    return [
        Action(FORMS[form], f"/change/{form}{query}")
        for form in forms_for(target)
        if await is_allowed(visit, form, name)
    ]


async def is_allowed(visit: Visit, form: str, name: str) -> bool:
    # The service lets anyone dry-run a limit, for `apply`. Removing one takes the same teams.
    if form == "spend_limit" and not await is_allowed(visit, "remove_spend_limit", name):
        return False
    return await visit.may(FORMS[form].command, _ANY_NAME if form == "override" else name)
