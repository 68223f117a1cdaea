"""/healthz, /readyz and /metrics. Served on the event loop, so a stuck replica fails them too."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from faststream.asgi import AsgiFastStream, AsgiResponse
from faststream.asgi.types import Receive, Scope, Send
from prometheus_client import CollectorRegistry, make_asgi_app

from ..jetstream.setup import CannotServe


@asynccontextmanager
async def serving_health(
    host: str, port: int, not_ready: Callable[[], str | None], metrics: CollectorRegistry
) -> AsyncIterator[None]:
    async def readiness(scope: Scope, receive: Receive, send: Send) -> None:
        why = not_ready()
        await _text(why or "ok", 503 if why else 200)(scope, receive, send)

    routes: dict[str, Any] = {
        "/healthz": _text("ok", 200),
        "/readyz": readiness,
        "/metrics": make_asgi_app(metrics),
    }
    app = AsgiFastStream(asgi_routes=[*routes.items()], logger=None)
    try:
        listener = socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0])
    except OSError as error:
        raise CannotServe(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --http-port"
        ) from None
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    # The replica has handlers of its own, which let it answer what it has received.
    server.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving


def _text(text: str, status: int) -> AsgiResponse:
    return AsgiResponse(f"{text}\n".encode(), status, {"Content-Type": "text/plain"})
