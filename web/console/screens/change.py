"""Every change takes two steps: a dry run, and then the same command for real."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode
from uuid import uuid4

from msgspec.structs import replace
from starlette.responses import Response

from ....client.inspecting import active_override
from ....events.commands import COMMANDS, Command, EndFailover, Revert
from ....events.errors import ChangeError, LoopsteerError, quoted
from ....events.loop import Handle
from ....events.operations import reply_to
from ....events.override import Terms
from ....events.parsing import convert
from ....events.queries import GetHandle
from ....events.replies import Done, HandleReply, LoopDone, OverrideDone, Reply, RolloutDone
from ....events.subjects import check_name
from ....wording import loops, overrides, revisions
from ....wording.layout import Said
from ....wording.values import mode_name
from ...statuses import NoSuchAddress, status_of
from ..actions import FORMS
from ..page import go_to
from ..visit import Visit, read_form


async def form(visit: Visit) -> Response:
    if (key := visit.request.path_params["form"]) not in FORMS:
        raise NoSuchAddress("bad_request", f"the console has no form for {quoted(key)}")
    return visit.page("form", key=key, form=FORMS[key], name=visit.given("name"))


async def change(visit: Visit) -> Response:
    form = await read_form(visit.request)
    command, name = _command_from(form), check_name(form.get("name", "").strip())
    kind, steer = command.about, visit.login.steer
    command = replace(command, dry_run=command.command_id is None)
    handle, terms = None, None
    try:
        if command.dry_run and kind == "loop":
            handle = (await steer.query(GetHandle(), HandleReply, name)).handle
        elif command.dry_run and kind == "override":
            terms = await active_override(steer, name)
        done = await steer.command(name, command, reply_to(command))
    except LoopsteerError as error:
        return visit.page("not_applied", status_of(error), error=error, form=form, name=name)
    assert isinstance(done, Done)
    if done.proposal:
        return go_to(visit.request, f"/proposals/{done.proposal.id}")
    home = f"/{kind}s/{name}"
    if not command.dry_run:
        visit.login.known["outcome", command.command_id] = [*loops.outcome(done)]
        return go_to(visit.request, f"{home}?{urlencode({'done': command.command_id})}#applied")
    form["command_id"] = uuid4().hex  # so that pressing Apply twice applies the command once
    if handle:
        form["if_version"] = str(handle.version)  # so that only what was previewed is applied
    said = _preview(command, done, handle, terms)
    back = "/overrides" if command.verb == "override" else home
    return visit.page(
        "preview", form=form, name=name, back=back, said=said, guarded=done.needs_approval
    )


def _preview(command: Command, done: Reply, handle: Handle | None, terms: Terms | None) -> Said:
    """Words a dry run. `handle` and `terms` are the loop and the override as they are now."""
    if isinstance(done, LoopDone):
        yield from loops.change(command, done, handle)
    elif isinstance(done, RolloutDone):
        yield from revisions.rollout_verdict(done.definition, done.changed, dry_run=True)
    elif isinstance(done, OverrideDone):
        ends = isinstance(command, Revert | EndFailover)
        yield from overrides.verdict(done, terms, ends, dry_run=True)
        yield from overrides.preview(done)


def _command_from(form: Mapping[str, str]) -> Command:
    """Turns a form into its command, which the service then checks."""
    filled = {name: text.strip() for name, text in form.items() if text.strip()}
    if "reason" not in filled:
        raise ChangeError("bad_request", "every change needs a reason", field="reason")
    shared = {
        "reason": filled["reason"],
        "command_id": filled.get("command_id"),
        "if_version": _number(filled.get("if_version")),
        **{flag: flag in filled for flag in ("force", "propose", "emergency")},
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
        case "rollout" if "back" in form:
            return {"back": True}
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
