"""Every change takes two steps: a dry run, and then the same command for real."""

from urllib.parse import urlencode
from uuid import uuid4

from msgspec.structs import replace
from starlette.responses import Response

from ....client.inspecting import active_override
from ....events.commands import Command, EndFailover, Revert
from ....events.errors import LoopsteerError
from ....events.loop import Handle
from ....events.operations import reply_to
from ....events.override import Terms
from ....events.queries import GetHandle
from ....events.replies import HandleReply, LoopDone, OverrideDone, Reply, RolloutDone
from ....events.subjects import check_name
from ....wording import loops, overrides, revisions
from ....wording.layout import Said
from ....wording.outcome import outcome
from ...statuses import status_of
from ..forms import command_from
from ..page import go_to
from ..visit import Visit, read_form


async def change(visit: Visit) -> Response:
    form = await read_form(visit.request)
    command, name = command_from(form), check_name(form.get("name", "").strip())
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
    home = f"/{kind}s/{name}"
    if not command.dry_run:
        visit.login.known["outcome", command.command_id] = [*outcome(done)]
        return go_to(visit.request, f"{home}?{urlencode({'done': command.command_id})}#applied")
    form["command_id"] = uuid4().hex  # so that pressing Apply twice applies the command once
    if handle:
        form["if_version"] = str(handle.version)  # so that only what was previewed is applied
    said = _preview(command, done, handle, terms)
    back = "/overrides" if command.verb == "override" else home
    return visit.page("preview", form=form, name=name, back=back, said=said)


def _preview(command: Command, done: Reply, handle: Handle | None, terms: Terms | None) -> Said:
    """Words a dry run. `handle` and `terms` are the loop and the override as they are now."""
    if isinstance(done, LoopDone):
        yield from loops.change(command, done, handle)
    elif isinstance(done, RolloutDone):
        yield revisions.rollout_verdict(done.definition, done.changed, dry_run=True)
    elif isinstance(done, OverrideDone):
        ends = isinstance(command, Revert | EndFailover)
        yield from overrides.verdict(done, terms, ends, dry_run=True)
        yield from overrides.preview(done)
