"""Wires the API and the console into one server."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from ipaddress import ip_address
from typing import TYPE_CHECKING

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..events.errors import ChangeError, LoopsteerError
from ..transport.endpoint import Endpoint
from .api.routes import api_routes
from .console.page import problem_page
from .console.routes import console_routes
from .console.screens.verify import Verifications
from .console.sessions import Sessions
from .guard import Guard, origin_of
from .logins import Logins
from .probes import Probes
from .statuses import NoSuchAddress, refusal

if TYPE_CHECKING:
    from ..transport.openid import OpenIdClient


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0])
    except OSError as error:
        message = f"cannot listen on {host}:{port} ({error.strerror}); choose another port"
        raise ChangeError("cannot_serve", message) from None
    # Without TCP_NODELAY, a response's body waits until its headers are acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@asynccontextmanager
async def serving(
    listener: socket.socket,
    endpoint: Endpoint,
    prefix: str,
    actor: str | None = None,
    public_url: str | None = None,
    openid: "OpenIdClient | None" = None,
) -> AsyncIterator[str]:
    """Runs the server until the block ends, and yields its URL."""
    host, port = listener.getsockname()[:2]
    public_url = public_url and origin_of(public_url)
    async with aclosing(Logins(endpoint, prefix, actor)) as logins:
        await logins.try_anonymous()
        if logins.anyone and (public_url or not ip_address(host).is_loopback):
            message = (
                f"NATS at {endpoint.address} checks no passwords, so anyone who reached "
                "the console could steer the fleet; give NATS users, or stay on 127.0.0.1"
            )
            raise ChangeError("cannot_serve", message)
        app = Starlette(
            routes=[*api_routes(), *console_routes()],
            exception_handlers={LoopsteerError: _refuse, HTTPException: _refuse},
        )
        app.state.logins, app.state.sessions = logins, Sessions(openid)
        app.state.public_url, app.state.verifications = public_url, Verifications()
        config = uvicorn.Config(
            Probes(Guard(app, host, public_url), logins, endpoint),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield public_url or f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            server.should_exit = True
            logins.closing.set()
            await running
            await app.state.verifications.aclose()


async def _refuse(request: Request, error: Exception) -> Response:
    is_api = request.url.path.startswith("/v1/")
    if not isinstance(error, LoopsteerError):
        message = f"nothing answers {request.method} here; /openapi.json lists what does"
        error = NoSuchAddress("bad_request", message if is_api else "no screen has this address")
    return refusal(error) if is_api else problem_page(request, error)
