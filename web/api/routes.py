"""One route for each command and query in the table that NATS is served from."""

from functools import partial
from uuid import uuid4

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...events.commands import COMMANDS, Command
from ...events.errors import ChangeError
from ...events.operations import reply_to
from ...events.parsing import parse
from ...events.queries import QUERIES, Query, WhoAmI
from ..guard import read_body
from ..logins import login_of
from ..statuses import json_response
from .addresses import path_of, query_from
from .events import events
from .openapi import document


def api_routes() -> list[Route]:
    return [
        *(Route(path_of(c), partial(_command, c), methods=["POST"]) for c in COMMANDS.values()),
        *(Route(path_of(q), partial(_query, q)) for q in QUERIES.values()),
        Route("/v1/events", events),
        Route("/openapi.json", lambda _: json_response(document())),
    ]


async def _command(shape: type[Command], request: Request) -> Response:
    async with login_of(request) as login:
        if request.query_params:  # `?dry_run=true` must not be applied for real
            raise ChangeError("bad_request", "a command's fields go in its body, not in the URL")
        command = parse(await read_body(request, shape.size_limit), shape)
        key = request.headers.get("idempotency-key", command.command_id or uuid4().hex)
        if not key or command.command_id not in (None, key):
            message = "Idempotency-Key is the command_id, so it is not empty and the two agree"
            raise ChangeError("bad_request", message, field="command_id")
        command = replace(command, command_id=key)
        name = request.path_params["name"]
        return json_response(await login.steer.command(name, command, reply_to(command)))


async def _query(shape: type[Query], request: Request) -> Response:
    async with login_of(request) as login:
        query = query_from(request.query_params.multi_items(), shape)
        if query == WhoAmI():
            return json_response(await login.steer.whoami())
        name = request.path_params.get("name")
        return json_response(await login.steer.query(query, reply_to(query), name))
