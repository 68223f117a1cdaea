"""One request to the console, by someone who is logged in."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes
from json import detect_encoding
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from ...events import limits
from ...events.commands import Command
from ...events.errors import ChangeError, Unavailable
from ...events.operations import reply_to
from ...events.parsing import convert
from ...events.queries import GetChoices, Paged, Query, Question
from ...events.record import encode
from ...events.replies import ChoicesReply, Page, Reply
from ...wording.forms import Fault, fault_of
from ..api.addresses import query_from
from ..guard import read_body
from ..logins import Login
from .page import instant, page

Q = TypeVar("Q", bound=Query)
R = TypeVar("R", bound=Reply)
P = TypeVar("P", bound=Page[Any])

ROWS = 50
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_ASIDE_WITHIN, _IN_A_REFRESH = 1.0, 4.0  # seconds. Nobody waits for a refresh.


@dataclass
class Visit:
    request: Request
    login: Login

    @property
    def name(self) -> str:
        return str(self.request.path_params["name"])

    @property
    def is_refresh(self) -> bool:
        return "loopsteer-refresh" in self.request.headers

    def given(self, parameter: str) -> str:
        text = self.request.query_params.get(parameter, "").strip()
        time = instant(text) if parameter in ("since", "until") else None
        return time.isoformat() if time else text

    def number(self, parameter: str) -> int | None:
        text = self.given(parameter)
        if not text:
            return None
        return convert(int(text) if text.isdecimal() and len(text) < 19 else text, int, parameter)

    def filters(self, shape: type[Q], *parameters: str) -> Q:
        """Builds a query for one page from the address's parameters, leaving blank ones out."""
        filled = [(name, self.given(name)) for name in (*parameters, "after") if self.given(name)]
        return query_from([*filled, ("limit", str(ROWS))], shape)

    def filters_or_fault(self, shape: type[Q], *parameters: str) -> tuple[Q, Fault | None]:
        """As `filters`, but a mistake comes back for its field, beside a query with no filter."""
        try:
            return self.filters(shape, *parameters), None
        except ChangeError as error:
            if not (fault := fault_of(error)):
                raise
            return self.filters(shape), fault

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        # After a change, the address names the command, so that the page can say what it did.
        outcome = self.login.known.get(("outcome", self.given("done")))
        return page(self.request, template, status, done=outcome, **values)

    async def ask(self, query: Query, reply: type[R], name: str | None = None) -> R:
        """Sends a query. Automatic refreshes share a cached answer; a page load never does."""
        is_costly = isinstance(query, Question | GetChoices)
        shared = self.login.costly_answers if is_costly else self.login.answers
        key = query.what, name, encode(query)
        if not self.is_refresh:
            shared.pop(key, None)
        if (answer := shared.get(key)) is None:
            answer = asyncio.create_task(self.login.steer.query(query, reply, name))
            answer.add_done_callback(lambda done: done.cancelled() or done.exception())
            shared[key] = answer
        return cast(R, await asyncio.shield(answer))

    async def ask_aside(self, query: Query, reply: type[R], name: str | None = None) -> R | None:
        """Sends a query that the screen can do without. Returns None if the answer is slow."""
        with suppress(TimeoutError, Unavailable):
            patience = _IN_A_REFRESH if self.is_refresh else _ASIDE_WITHIN
            return await asyncio.wait_for(self.ask(query, reply, name), patience)
        return None

    async def ask_all(self, query: Paged, reply: type[P]) -> list[P]:
        pages = [await self.ask(query, reply)]
        while pages[-1].next is not None:
            pages.append(await self.ask(replace(query, after=pages[-1].next), reply))
        return pages

    async def choices(self) -> ChoicesReply:
        return await self.ask(GetChoices(), ChoicesReply)

    async def may(self, command: Command, name: str) -> bool:
        """True if NATS lets this user send the command. It is tried as an expired dry run."""
        key = "may", command.verb, name
        if (allowed := self.login.known.get(key)) is None:
            probe, allowed = replace(command, dry_run=True, deadline=_LONG_AGO), True
            try:
                await self.login.steer.command(name, probe, reply_to(probe))
            except Unavailable:
                raise
            except ChangeError as refusal:
                allowed = refusal.kind != "forbidden"
            self.login.known[key] = allowed
        return bool(allowed)


async def read_form(request: Request, limit: int = limits.REQUEST) -> dict[str, str]:
    """Reads a form and checks its CSRF token. Read every form through this."""
    body, sort = await read_body(request, limit), request.headers.get("content-type", "")
    if sort.startswith("multipart/"):
        form = dict(_parts(f"Content-Type: {sort}\n\n".encode() + body))
    else:
        form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    request.app.state.sessions.check_form(request, form.pop("csrf", ""))
    return form


def _parts(message: bytes) -> Iterator[tuple[str, str]]:
    """The fields of a form with a file, which some shells save as UTF-16."""
    for part in message_from_bytes(message).walk():
        if isinstance(data := part.get_payload(decode=True), bytes) and part.get_filename() != "":
            name = part.get_param("name", header="content-disposition")
            yield str(name), data.decode(detect_encoding(data), errors="replace")
