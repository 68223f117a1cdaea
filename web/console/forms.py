"""Turns each form into its command, which the service then checks."""

from collections.abc import Mapping
from typing import Any

from ...events.commands import COMMANDS, Command
from ...events.errors import ChangeError, quoted
from ...events.parsing import convert
from ...wording.values import mode_name


def command_from(form: Mapping[str, str]) -> Command:
    filled = {name: text.strip() for name, text in form.items() if text.strip()}
    if "reason" not in filled:
        raise ChangeError("bad_request", "every change needs a reason", field="reason")
    shared = {
        "reason": filled["reason"],
        "command_id": filled.get("command_id"),
        "if_version": _number(filled.get("if_version")),
        "force": "force" in filled,
    }
    verb = filled.get("verb", "")
    fields = _fields(verb, filled)
    return convert(fields | shared, COMMANDS[verb])


def _fields(verb: str, form: Mapping[str, str]) -> dict[str, Any]:
    parts = {part: form[part] for part in ("mode", "model", "effort") if part in form}
    if parts.get("mode") == mode_name(""):
        parts["mode"] = ""
    percent = _number(form.get("percent"))
    match verb:
        case "change":
            changes = [{part: value} for part, value in parts.items()]
            return {"changes": changes, "handover": "handover" in form}
        case "override":
            which = {name: form.get(name) for name in ("selector", "definition")}
            return {
                "select": which | {"all": "all" in form, "percent": percent},
                "set": parts,
                "when_model": form.get("when_model"),
                "expires_in": _number(form.get("expires_in")),
                "handover": "handover" in form,
            }
        case "rollout":
            share = {"percent": percent, "selector": form.get("selector")}
            return share | {"revision": _number(form.get("revision")), "again": "again" in form}
        case "keep_failover" | "end_failover":
            return {"expires_in": _number(form.get("expires_in"))}
        case "interrupt" | "stop" | "revert":
            return {}
    raise ChangeError("bad_request", f"the console has no form for {quoted(verb)}", field="verb")


def _number(text: str | None) -> float | str | None:
    """Parses a number. Other text is returned as it is, so that `convert` names the bad field."""
    try:
        return text and (int(text) if text.isdecimal() else float(text))
    except ValueError:
        return text
