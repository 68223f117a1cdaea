"""The commands that run the service and the console."""

import asyncio
import logging
import os
import shlex
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ...client import ChangeError, Steer, Unavailable, connect
from ...events import limits
from ...events.queries import GetJournal
from ...events.replies import JournalPage
from ...transport.endpoint import DEFAULT_SERVER, VARIABLES, Endpoint
from ...transport.link import Link
from ...transport.nats_context import selected_context
from ...web.racing import first_to_end
from .. import arguments
from ..arguments import bytes_of, port_option, seconds_of
from ..fleet_file import load
from ..invocation import Invocation, WrongUsage, run_as_server
from ..terminal import warn
from .sending import send

SAMPLE = Path(__file__).parents[1] / "sample.toml"
_DATA = Path(".loopsteer")
PORT = 8800
_CREDENTIALS = "user", "password", "token", "token_file", "creds", "nkey", "tls_cert", "tls_key"
_SAMPLE_LOOPS = {
    "billing-7": {"env": "prod", "team": "billing"},
    "billing-8": {"env": "prod", "team": "billing"},
    "support-1": {"env": "staging", "team": "support"},
}
_TO_TRY = (
    "loopsteer ls",
    'loopsteer set billing-7 --mode review --model backup --reason "odd refunds"',
    "loopsteer set billing-7 --model fast --effort max --reason 'to be refused'",
    "loopsteer history billing-7",
)


async def dev(
    cli: Invocation,
    port: Annotated[int, port_option(help="For NATS, on loopback; 0 is any.")] = 4222,
    data: Annotated[Path, typer.Option(metavar="DIR", help="Kept between runs.")] = _DATA,
    samples: Annotated[bool, typer.Option(help="Fill an empty journal with sample loops.")] = True,
    web_port: Annotated[
        int | None, port_option(help=f"For the console. Default: {PORT}, or any if that is taken.")
    ] = None,
) -> None:
    """Run NATS, the service and the console on this machine, with sample loops on first use."""
    from ...services import replica
    from ...services.admin.local_server import local_server
    from ...web.server import serving

    for variable in VARIABLES.values():  # these describe some other NATS server
        os.environ.pop(variable, None)
    subjects, ready, stop = cli.subjects, asyncio.Event(), run_as_server(logging.WARNING)
    async with local_server(port, data) as server:
        endpoint = Endpoint(server=server.url)
        if server.warning:
            warn(server.warning)

        async def welcome() -> None:
            await ready.wait()
            if samples:
                async with connect(server.url, actor="dev", prefix=cli.prefix) as steer:
                    await _add_samples(steer)
            with _console_socket(web_port) as listener:
                async with serving(listener, endpoint, cli.prefix, cli.actor) as console:
                    _print_welcome(cli, server.url, console, data, samples)
                    await server.process.wait()
            raise Unavailable("unavailable", f"nats-server has stopped; see {data / 'nats.log'}")

        settings = replica.Settings(endpoint=endpoint, subjects=subjects, accept_old_server=True)
        await first_to_end(replica.serve(settings, ready, stop), welcome())


async def serve(
    cli: Invocation,
    stream_replicas: arguments.StreamReplicas = 1,
    max_bytes: arguments.MaxBytes = None,
    turn_retention: Annotated[
        str | None,
        typer.Option(metavar="90d|forever", help="Default: as it is; at first, forever."),
    ] = None,
    http_port: arguments.HealthPort = None,
    http_host: arguments.HealthHost = "127.0.0.1",
) -> None:
    """Run one replica of the service, against an existing NATS."""
    from ...services import replica

    retention = None
    if turn_retention is not None:
        retention = 0 if turn_retention == "forever" else seconds_of(turn_retention)
        if turn_retention != "forever" and retention < limits.LEASE:
            raise WrongUsage("--turn-retention is at least 1h, the longest lease, or forever")
    settings = replica.Settings(
        endpoint=cli.endpoint,
        subjects=cli.subjects,
        stream_replicas=stream_replicas,
        turn_retention=retention,
        max_bytes=bytes_of(max_bytes),
        http=(http_host, http_port) if http_port else None,
    )
    await replica.serve(settings, asyncio.Event(), run_as_server(logging.INFO))


async def web(
    cli: Invocation,
    host: Annotated[str, "The address to listen on."] = "127.0.0.1",
    port: Annotated[int, port_option(help="0 is any.")] = PORT,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where people reach it, as through a proxy.")
    ] = None,
    issuer: arguments.Issuer = None,
    client_id: arguments.ClientId = None,
) -> None:
    """Serve the HTTP API and the console. People and programs log in as NATS users, or by token."""
    from ...web.server import listen, serving

    if given := next((name for name in _CREDENTIALS if getattr(cli, name)), None):
        raise WrongUsage(f"web has no login of its own; leave --{given.replace('_', '-')} out")
    stop = run_as_server(logging.WARNING)
    openid = None
    if issuer:
        from ...transport.openid import OpenIdClient

        openid = OpenIdClient(issuer, client_id or arguments.CLIENT_ID)
    with listen(host, port) as listener:
        async with serving(
            listener, cli.endpoint, cli.prefix, cli.actor, public_url, openid
        ) as url:
            cli.answer({"url": url}, f"The console is ready at {url}. Ctrl-C stops it.")
            await stop.wait()


async def mirror(
    cli: Invocation,
    stream_replicas: arguments.StreamReplicas = 1,
    max_bytes: arguments.MaxBytes = None,
    own_account: Annotated[bool, "This user is in the mirror's account, as in deploy/."] = False,
) -> None:
    """Create the journal's read-only mirror, for other services' durable consumers."""
    from ...services.jetstream.setup import mirror_config, open_stream, sized

    async with Link.open(cli.endpoint) as link:
        config = mirror_config(cli.subjects, stream_replicas, own_account)
        stream, _ = await open_stream(link, sized(config, bytes_of(max_bytes)))
    cli.answer({"stream": stream.name}, f"{stream.name} mirrors {cli.subjects.journal_stream}.")


def _console_socket(port: int | None) -> socket.socket:
    from ...web.server import listen

    if port is None:
        with suppress(ChangeError):
            return listen("127.0.0.1", PORT)
    return listen("127.0.0.1", port or 0)


async def _add_samples(steer: Steer) -> None:
    if (await steer.query(GetJournal(limit=1), JournalPage)).head == 0:
        async for _ in send(steer, load(SAMPLE), {"reason": "sample"}, {}):
            pass
        for loop, labels in _SAMPLE_LOOPS.items():
            await steer.start(loop, definition="assistant", labels=labels, reason="sample")


def _print_welcome(cli: Invocation, url: str, console: str, data: Path, samples: bool) -> None:
    cli.answer(
        {"url": url, "web": console, "data": str(data.resolve())},
        f"loopsteer is ready at {url}, with its data in {data}. Ctrl-C stops it.",
        f"The console is at {console}",
    )
    if samples:
        activate = Path(sys.executable).with_name("activate")
        shortest = min(str(activate), os.path.relpath(activate), key=len)
        setup = [f". {shlex.quote(shortest)}"] if activate.exists() else []
        setup += [f"export NATS_URL={url}"] if url != DEFAULT_SERVER or selected_context() else []
        cli.say("", "In another terminal, try:", *(f"  {line}" for line in (*setup, *_TO_TRY)))
