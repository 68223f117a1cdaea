"""Every change takes three steps: a form, its dry run, and the same command held to that dry run.

The first two have addresses, which hold all that was typed. So Back, a reload and a new login lose
nothing, and the answer to Apply is always a redirect.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode
from uuid import uuid4

from msgspec.structs import replace
from starlette.responses import Response

from ....events import queries, replies
from ....events.commands import Command, Interrupt
from ....events.errors import LoopsteerError, OutcomeUnknown, Unavailable, quoted
from ....events.operations import reply_to
from ....events.override import OverrideReport
from ....events.parsing import parse
from ....events.record import encode
from ....events.subjects import check_name
from ....events.value import now
from ....wording.forms import Fault, fault_of
from ....wording.outcomes import outcome
from ...statuses import NoSuchAddress, status_of
from ..actions import FORMS, forms_for, is_allowed
from ..form_commands import command_from, next_rollout
from ..page import go_to
from ..previews import limit_named, preview_of
from ..visit import Visit, read_form

_RECOUNTS = 10  # the service gives each up to half a second


class Attempt(NamedTuple):
    """An Apply that failed, kept for the page that it redirects to."""

    command: Command
    error: LoopsteerError


async def form(visit: Visit) -> Response:
    return await _form_page(visit, _key(visit.request.path_params["form"]))


async def change(visit: Visit) -> Response:
    if visit.request.method == "POST":
        sent = await read_form(visit.request)
        return await _apply(visit, _key(visit.given("form")), sent)
    key = _key(visit.given("form"))
    attempt: Attempt | None = visit.login.known.get(("attempt", visit.given("attempt")))
    if attempt and isinstance(attempt.error, OutcomeUnknown | Unavailable):
        return _refusal_page(visit, key, attempt.error, encode(attempt.command).decode())
    if attempt and key not in forms_for(await _target(visit, key)):  # a colleague has ended it
        return await _form_page(visit, key, earlier=attempt.error)
    try:
        return await _preview_page(visit, key, attempt and attempt.error)
    except (OutcomeUnknown, Unavailable) as error:  # a dry run has no outcome to be unsure of
        raise Unavailable("unavailable", error.message) from None
    except LoopsteerError as error:
        if fault := fault_of(error):
            return await _form_page(visit, key, fault)
        return _refusal_page(visit, key, error, earlier=attempt and attempt.error)


async def _form_page(
    visit: Visit, key: str, fault: Fault | None = None, earlier: LoopsteerError | None = None
) -> Response:
    target = await _target(visit, key)
    choices = None
    if key == "change":
        query = queries.GetHandle(choices=True)
        choices = (await visit.ask(query, replies.HandleReply, visit.given("name"))).choices
    fleet, confined = None, False
    if key in ("override", "rollout", "widen"):
        fleet, confined = await _own_choices(visit)
    return visit.page(
        "form",
        400 if fault and not visit.is_refresh else 200,
        **_heading(visit, key),
        target=target,
        applies=key in forms_for(target),
        allowed=await is_allowed(visit, key, visit.given("name")),
        choices=choices,
        fleet=fleet,
        confined=confined,
        fault=fault,
        earlier=earlier,
        offer=next_rollout(target) if key == "rollout" else None,
    )


async def _own_choices(visit: Visit) -> tuple[replies.ChoicesReply, bool]:
    """Returns what the user may pick, and whether that is confined to their teams."""
    fleet = await visit.choices()
    who = await visit.login.steer.whoami()
    if who.admin or not who.teams:
        return fleet, False
    teams = (await visit.ask(queries.ListTeams(), replies.TeamsReply)).teams
    owned = {name for team in teams if team.name in who.teams for name in team.owns}
    definitions = {name: it for name, it in fleet.definitions.items() if name in owned}
    return replace(fleet, teams=who.teams, definitions=definitions), True


async def _preview_page(visit: Visit, key: str, earlier: LoopsteerError | None) -> Response:
    name = check_name(visit.given("name"))
    expires_at = (await _target(visit, key)).expires_at if key == "extend" else None
    typed = {field: visit.given(field) for field in visit.request.query_params}
    command = command_from(key, typed, expires_at)
    if isinstance(command, Interrupt):  # this server's clock may be behind the turns'
        began = [turn.started_at async for turn in visit.login.steer.turns(name, open=True)]
        command = replace(command, started_by=max([now(), *began]))
    done = await visit.login.steer.command(name, command, reply_to(command))
    if visit.is_refresh:  # of a form whose fault has gone away. A preview is never refreshed.
        return await _form_page(visit, key)
    assert isinstance(done, replies.Done) and done.preview
    # With an id of its own, pressing Apply twice applies it once.
    real = replace(command, dry_run=False, command_id=uuid4().hex, if_preview=done.preview)
    return visit.page(
        "preview",
        **_heading(visit, key),
        said=await preview_of(visit, name, command, done),
        dry_run=done,
        command=encode(real).decode(),
        earlier=earlier,
    )


def _refusal_page(
    visit: Visit,
    key: str,
    error: LoopsteerError,
    command: str | None = None,
    earlier: LoopsteerError | None = None,
) -> Response:
    values = _heading(visit, key) | {"error": error, "command": command, "earlier": earlier}
    return visit.page("not_applied", status_of(error), **values)


async def _apply(visit: Visit, key: str, sent: Mapping[str, str]) -> Response:
    name, known = check_name(visit.given("name")), visit.login.known
    command = parse(sent.get("command", "").encode(), type(FORMS[key].command))
    command = replace(command, **{flag: True for flag in ("propose", "emergency") if flag in sent})
    try:
        done = await visit.login.steer.command(name, command, reply_to(command))
    except LoopsteerError as error:
        # While the service is away, a refusal says nothing of the attempt before.
        is_unknown = "unknown" in sent and isinstance(error, Unavailable)
        why = OutcomeUnknown("outcome_unknown", error.message) if is_unknown else error
        known["attempt", command.command_id] = Attempt(command, why)
        again = {**visit.request.query_params, "attempt": command.command_id}
        if isinstance(why, OutcomeUnknown):  # the address outlasts what `known` holds
            again["unknown"] = "1"
        return go_to(visit.request, f"/change?{urlencode(again)}")
    assert isinstance(done, replies.Done)
    if done.proposal:
        return go_to(visit.request, f"/proposals/{done.proposal.id}")
    if isinstance(done, replies.OverrideDone):
        done = replace(done, override=await _counted(visit, done.override))
    known["outcome", command.command_id] = [*outcome(command, done)]
    return go_to(visit.request, f"{_home(key, name)}?{urlencode({'done': command.command_id})}")


async def _counted(visit: Visit, report: OverrideReport) -> OverrideReport:
    """A reply can come before its loops are counted. Waits a little to learn if any takes it."""
    with suppress(LoopsteerError):
        for _ in range(_RECOUNTS):
            if report.status == "applying" and report.refused == report.matched:
                report = (await visit.login.steer.override_status(report.name)).override
    return report


async def _target(visit: Visit, key: str) -> Any:
    """Returns what the form is about, as it is now. None is a new override, or a removed limit."""
    if key == "override":
        return None
    name = check_name(visit.given("name"))
    match FORMS[key].command.about:
        case "loop":
            return (await visit.ask(queries.GetHandle(), replies.HandleReply, name)).handle
        case "override":
            status = await visit.ask(queries.GetOverride(limit=1), replies.OverridePage, name)
            return status.override
        case "definition":
            rollout = await visit.ask(queries.GetRollout(limit=1), replies.RolloutPage, name)
            return rollout.definition
    return await limit_named(visit, name)


def _heading(visit: Visit, key: str) -> dict[str, Any]:
    name = visit.given("name")
    home = "/overrides" if key == "override" else _home(key, check_name(name))
    return {"key": key, "form": FORMS[key], "name": name, "home": home}


def _home(key: str, name: str) -> str:
    kind = FORMS[key].command.about
    return "/spend" if kind == "spend_limit" else f"/{kind}s/{name}"


def _key(given: str) -> str:
    if given not in FORMS:
        raise NoSuchAddress("bad_request", f"the console has no form for {quoted(given)}")
    return given
