"""Turns what was typed into a form into its command, which the service then checks."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from ...events.commands import Command, Duration
from ...events.errors import ChangeError
from ...events.parsing import convert
from ...events.rollout import DefinitionReport
from ...wording.forms import NO_REASON
from ...wording.values import mode_name
from .actions import FORMS

_FIRST_SHARE = 10.0  # percent


def command_from(key: str, form: Mapping[str, str], expires_at: datetime | None) -> Command:
    """`expires_at` is the present expiry of the override that is to be extended."""
    filled = {name: text for name, text in form.items() if text}
    if "reason" not in filled:
        raise ChangeError("bad_request", NO_REASON, field="reason")
    shared = {"reason": filled["reason"], "force": "force" in filled, "dry_run": True}
    return convert(_fields(key, filled, expires_at) | shared, type(FORMS[key].command))


def next_rollout(report: DefinitionReport) -> tuple[int, float, str | None]:
    """Returns the revision, percent and selector that the rollout form begins with."""
    latest, rollout = report.revisions[-1], report.rollout
    rejected = {it.revision for it in report.revisions if it.taken_back}
    goes_on = rollout and (rollout.canary or rollout.revision == latest.revision)
    if rollout and goes_on and rollout.revision not in rejected:
        return rollout.revision, rollout.percent, rollout.selector
    if latest.revision in rejected or not any(it.loops for it in report.revisions[:-1]):
        return report.default, 100, None
    return latest.revision, _FIRST_SHARE, None


def _fields(key: str, form: Mapping[str, str], expires_at: datetime | None) -> dict[str, Any]:
    parts = {part: form[part] for part in ("mode", "model", "effort") if part in form}
    if parts.get("mode") == mode_name(""):
        parts["mode"] = ""
    # A blank percent is kept as text, and so refused, since a missing one would mean 100.
    percent, lasts = _number(form.get("percent", "")), _number(form.get("expires_in"))
    match key:
        case "change":
            changes = [{part: value} for part, value in parts.items()]
            return {"changes": changes, "handover": "handover" in form}
        case "override":
            return _override(form, parts, percent) | {"expires_in": lasts}
        case "share":
            return {"select": {"percent": percent}}
        case "extend" if "until" in form or not expires_at:
            return {"expires_at": form.get("until", "")}
        case "extend" if expires_at:
            more: float = convert(lasts, Duration, "expires_in")
            return {"expires_at": expires_at + timedelta(seconds=more)}
        case "keep_failover" | "end_failover":
            return {"expires_in": lasts}
        case "rollout" | "widen":
            share = {"percent": percent, "selector": form.get("selector"), "again": "again" in form}
            return share | {"revision": _number(form.get("revision"))}
        case "back":
            return {"back": True}
        case "spend_limit":
            return {"dollars": _number(form.get("dollars")), "expires_in": lasts}
    return {}


def _override(form: Mapping[str, str], parts: dict[str, str], percent: object) -> dict[str, Any]:
    if not parts:  # or the service would take it for an amendment of an override by this name
        raise ChangeError("bad_request", "it sets nothing", field="set")
    teams = [form["team"]] if "team" in form else []
    which: dict[str, Any] = {name: form.get(name) for name in ("selector", "definition")}
    is_all = ("all" in form or bool(teams)) and not any(which.values())
    share = None if percent == 100 else percent
    return {
        "select": which | {"all": is_all, "teams": teams, "percent": share},
        "set": parts,
        "when_model": form.get("when_model"),
        "handover": form.get("open_runs") == "handover",
        "interrupt": form.get("open_runs") == "interrupt",
    }


def _number(text: str | None) -> float | str | None:
    """Parses a number. Other text is returned as it is, so that `convert` names the bad field."""
    try:
        return text and (int(text) if text.isdecimal() else float(text))
    except ValueError:
        return text
