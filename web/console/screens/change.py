"""Every change takes two steps: a dry run, and then the same command for real."""

from uuid import uuid4

from msgspec.structs import replace
from starlette.responses import Response

from ....events import queries, replies
from ....events.commands import Command
from ....events.errors import LoopsteerError
from ....events.operations import kind_of, reply_to
from ....events.subjects import check_name
from ....projections.history import differences
from ...statuses import status_of
from ..forms import command_from
from ..page import go_to
from ..visit import Visit, read_form


async def change(visit: Visit) -> Response:
    form = await read_form(visit.request)
    command, name = command_from(form), check_name(form.get("name", "").strip())
    home = f"/{kind_of(type(command))}s/{name}"
    try:
        if command.command_id is None:
            return await _preview(visit, form, command, name, home)
        await visit.login.steer.command(name, command, reply_to(command))
    except LoopsteerError as error:
        return visit.page("not_applied", status_of(error), error=error, form=form, name=name)
    return go_to(visit.request, f"{home}#applied")


async def _preview(
    visit: Visit, form: dict[str, str], command: Command, name: str, home: str
) -> Response:
    """Its form carries the command's id, so that sending it twice applies it once."""
    form, before = form | {"command_id": uuid4().hex}, None
    if kind_of(type(command)) == "loop":
        before = (await visit.ask(queries.GetHandle(), replies.HandleReply, name)).handle
        form["if_version"] = str(before.version)  # what is applied is what was previewed
    done = await visit.login.steer.command(name, replace(command, dry_run=True), reply_to(command))
    return visit.page(
        "preview",
        form=form,
        name=name,
        back="/overrides" if command.verb == "override" else home,
        done=done,
        changes=differences(before, done.handle) if isinstance(done, replies.LoopDone) else (),
    )
