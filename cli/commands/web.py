"""The command that serves the HTTP API and the console."""

import logging
import socket
from contextlib import AbstractAsyncContextManager
from typing import Annotated

import typer

from ...transport.endpoint import Endpoint
from ..arguments import port_option
from ..invocation import Invocation, WrongUsage, stop_on_signal

PORT = 8800
_CREDENTIALS = "user", "password", "token", "creds", "nkey", "tls_cert", "tls_key"


async def web(
    cli: Invocation,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, port_option(help="0 is any.")] = PORT,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where people reach it, as through a proxy.")
    ] = None,
) -> None:
    """Serve the HTTP API and the console. People and programs log in as NATS users."""
    from ...services.telemetry.logs import log_as_json
    from ...web.server import listen

    if given := next((name for name in _CREDENTIALS if getattr(cli, name)), None):
        raise WrongUsage(f"web has no login of its own; leave --{given.replace('_', '-')} out")
    log_as_json(logging.WARNING)
    stop = stop_on_signal()
    with listen(host, port) as listener:
        async with serving_web(cli, cli.endpoint, listener, public_url) as url:
            cli.answer({"url": url}, f"The console is ready at {url}. Ctrl-C stops it.")
            await stop.wait()


def serving_web(
    cli: Invocation, endpoint: Endpoint, listener: socket.socket, public_url: str | None = None
) -> AbstractAsyncContextManager[str]:
    from ...web.server import serving
    from ...web.settings import Settings

    settings = Settings(
        endpoint=endpoint, prefix=cli.prefix, actor=cli.actor, public_url=public_url
    )
    return serving(settings, listener)
