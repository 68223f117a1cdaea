"""/healthz, /readyz and /metrics. Served on the event loop, so a stuck replica fails them too."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from .metrics import Metrics
from .setup import CannotServe


async def serve_health(
    host: str, port: int, not_ready: Callable[[], str | None], metrics: Metrics
) -> asyncio.Server:
    def respond(path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/metrics":
            return HTTPStatus.OK, generate_latest(metrics.registry)
        if path == b"/readyz" and (why := not_ready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"

    async def on_request(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            async with asyncio.timeout(5):
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).split(b" ", 2)
                path = target.partition(b"?")[0]
                status, body = respond(path)
                content = CONTENT_TYPE_LATEST if path == b"/metrics" else "text/plain"
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content}\r\n"
                    f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                await writer.drain()
        writer.close()

    try:
        return await asyncio.start_server(on_request, host, port)
    except OSError as error:
        why = error.strerror or "failed"
        raise CannotServe(
            f"cannot listen on {host}:{port} ({why}); choose another --http-port"
        ) from None
