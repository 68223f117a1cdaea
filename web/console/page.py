"""Renders a template for a request."""

from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ...events.errors import LoopsteerError, counted
from ...events.model import EFFORTS
from ...wording import (
    canaries,
    forms,
    history,
    layout,
    loops,
    models,
    overrides,
    proof,
    revisions,
    teams,
    turns,
    values,
)
from ..statuses import NotLoggedIn, status_of
from .sessions import Sessions, with_cookie

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {each.__name__: each for each in (counted, values.plain, values.mode_name)}
_TEMPLATES.filters["type"] = lambda value: type(value).__name__
_WORDING = (
    canaries,
    forms,
    history,
    layout,
    loops,
    models,
    overrides,
    proof,
    revisions,
    teams,
    turns,
    values,
)
_TEMPLATES.globals["wording"] = SimpleNamespace(**{m.__name__.split(".")[-1]: m for m in _WORDING})
_TEMPLATES.globals["efforts"] = EFFORTS


def page(request: Request, template: str, status: int = 200, /, **variables: Any) -> Response:
    sessions: Sessions = request.app.state.sessions
    credentials = sessions.credentials(request)

    def link(path: str = "", **changes: object) -> str:
        """Returns the address of this view's first page, with some filters changed."""
        filters = {**request.query_params, "after": None, "done": None, **changes}
        query = urlencode({name: value for name, value in filters.items() if value})
        return (path or request.url.path) + f"?{query}" * bool(query)

    html = _TEMPLATES.get_template(f"{template}.html").render(
        path=request.url.path,
        given=request.query_params,
        link=link,
        user=credentials and credentials.user,
        csrf=sessions.form_token(request),
        **variables,
    )
    return with_cookie(request, HTMLResponse(html, status))


def go_to(request: Request, address: str) -> Response:
    return with_cookie(request, RedirectResponse(address, 303))


def problem_page(request: Request, error: LoopsteerError) -> Response:
    if isinstance(error, NotLoggedIn):
        here = f"{request.url.path}?{request.url.query}".rstrip("?")
        return go_to(request, "/login?" + urlencode({"next": here}))
    status = status_of(error)
    passing = request.method == "GET" and status in (429, 503)
    return page(request, "problem", status, error=error, passing=passing)
