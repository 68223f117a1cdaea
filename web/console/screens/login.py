"""Logging in and out."""

import asyncio
import re
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from ....events.errors import ChangeError
from ...logins import Credentials
from ...statuses import NoSuchAddress, status_of
from ..page import go_to, page
from ..visit import read_form

if TYPE_CHECKING:
    from ....transport.openid import OpenIdClient

_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


async def log_in(request: Request) -> Response:
    state, then = request.app.state, _next_page(request)
    if state.logins.anyone:
        return go_to(request, then)
    if request.method != "POST":
        return _form(request, then)
    form = await read_form(request)
    credentials = Credentials(form.get("user", "").strip(), form.get("password", ""))
    try:
        async with state.logins.use(
            credentials, request.client.host if request.client else "unknown"
        ):
            state.sessions.begin(request, credentials)
    except ChangeError as error:
        return _form(request, then, error, credentials.user)
    return go_to(request, then)


async def leave_for_provider(request: Request) -> Response:
    state, then = request.app.state, _next_page(request)
    here = state.public_url or str(request.base_url).rstrip("/")
    try:
        visit = await asyncio.to_thread(_openid(request).begin, f"{here}/login/callback")
    except ChangeError as error:
        return _form(request, then, error)
    state.sessions.leave_for(request, visit, then)
    return go_to(request, visit.url)


async def back_from_provider(request: Request) -> Response:
    """NATS judges the token, as it does a password."""
    state, then = request.app.state, "/"
    try:
        visit, then = state.sessions.come_back(request)
        tokens = await asyncio.to_thread(_openid(request).finish, visit, request.query_params)
        async with state.logins.use(credentials := Credentials.of_token(tokens.id_token)):
            state.sessions.begin(request, credentials, tokens.refresh_token)
    except ChangeError as error:
        return _form(request, then, error)
    return go_to(request, then)


async def log_out(request: Request) -> Response:
    await read_form(request)
    request.app.state.sessions.end(request)
    return go_to(request, "/login")


def _form(
    request: Request, then: str, error: ChangeError | None = None, name: str = ""
) -> Response:
    status, has_sso = status_of(error) if error else 200, bool(request.app.state.sessions.openid)
    return page(request, "login", status, error=error, name=name, then=then, has_sso=has_sso)


def _next_page(request: Request) -> str:
    wanted = request.query_params.get("next", "")
    return wanted if _OWN_ADDRESS.fullmatch(wanted) else "/"


def _openid(request: Request) -> "OpenIdClient":
    openid: OpenIdClient | None = request.app.state.sessions.openid
    if openid is None:
        raise NoSuchAddress("bad_request", "this console has no single sign-on; give it --issuer")
    return openid
