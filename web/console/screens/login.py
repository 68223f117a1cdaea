"""Logging in and out."""

import re

from starlette.requests import Request
from starlette.responses import Response

from ....events.errors import ChangeError
from ...logins import Credentials
from ...statuses import status_of
from ..page import go_to, page
from ..visit import read_form

_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


async def log_in(request: Request) -> Response:
    state, wanted = request.app.state, request.query_params.get("next", "")
    then = wanted if _OWN_ADDRESS.fullmatch(wanted) else "/"
    if state.logins.anyone:
        return go_to(request, then)
    if request.method != "POST":
        return page(request, "login", error=None, name="")
    form = await read_form(request)
    credentials = Credentials(form.get("user", "").strip(), form.get("password", ""))
    try:
        async with state.logins.use(
            credentials, request.client.host if request.client else "unknown"
        ):
            state.sessions.begin(request, credentials)
    except ChangeError as error:
        return page(request, "login", status_of(error), error=error, name=credentials.user)
    return go_to(request, then)


async def log_out(request: Request) -> Response:
    await read_form(request)
    request.app.state.sessions.end(request)
    return go_to(request, "/login")
