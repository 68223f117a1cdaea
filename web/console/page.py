"""Renders a template for a request."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from pkgutil import iter_modules
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ... import wording
from ...events.errors import ChangeError, LoopsteerError, counted
from ...events.model import EFFORTS
from ...events.selector import as_labels
from ...events.value import now
from ...projections.wordwise import side_by_side
from ...wording import values
from ...wording.layout import Table
from ..statuses import NotLoggedIn, status_of
from .charts import plotly_styles
from .sessions import Sessions, with_cookie

_FIGURE = re.compile(r"-?|unpriced|(about )?[+-]?\$?\d[\d,.]*( s|%| points| \(.*\))?")
_TIME_OR_CODE = re.compile(r"(?<!\S)(\d{4}-\d\d-\d\dT[\d:.]+Z|`[a-z][\w .@=-]*`)")
_GENERATED = re.compile(r"(k-)?[0-9a-f]{32}|failover-\S+")


class Code(str):
    """What a sentence has between backticks."""


def columns_of_figures(table: Table) -> set[int]:
    """The columns that hold nothing but numbers, and so are aligned to the right."""
    columns = ([*map(values.plain, column)] for column in zip(*table.rows, strict=True))
    return {
        number
        for number, texts in enumerate(columns)
        if number and {*texts} - {"", "-"} and all(map(_FIGURE.fullmatch, texts))
    }


def pieces(sentence: str) -> Iterator[datetime | str]:
    """Picks out a sentence's code, and its times, which the page shows in the reader's zone."""
    for number, part in enumerate(_TIME_OR_CODE.split(sentence)):
        if number % 2 and part[0] == "`":
            yield Code(part[1:-1])
        else:
            yield (number % 2 and instant(part)) or part


def instant(text: str) -> datetime | None:
    """Reads a time. It has no zone only if no script added the reader's, and the page said UTC."""
    with suppress(ValueError, OverflowError):
        found = datetime.fromisoformat(text.strip())
        return found.replace(tzinfo=found.tzinfo or UTC).astimezone(UTC)
    return None


def loops_with(key: str, value: str) -> str:
    """The address of a label's loops. A selector cannot name a value such as `Acme, Inc`."""
    with suppress(ChangeError):
        if as_labels(selector := f"{key}={value}", {}) == {key: value}:
            return f"/?{urlencode({'selector': selector})}"
    return f"/search?{urlencode({'q': value})}"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    each.__name__: each
    for each in (columns_of_figures, counted, instant, pieces, values.plain, values.mode_name)
}
_TEMPLATES.filters["type"] = lambda value: type(value).__name__
_TEMPLATES.tests["generated"] = _GENERATED.fullmatch
_TEMPLATES.globals |= {it.__name__: it for it in (loops_with, now, plotly_styles, side_by_side)}
_TEMPLATES.globals["wording"] = SimpleNamespace(
    **{
        it.name: import_module(f"{wording.__name__}.{it.name}")
        for it in iter_modules(wording.__path__)
    }
)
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
    was_sent = request.method == "POST"
    return page(request, "problem", status, error=error, passing=passing, was_sent=was_sent)
