"""The commands that serve the providers' APIs, for agents that use no adapter."""

import logging
import resource
import secrets
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...client import ChangeError, Controller, RuntimeChoice, Steer, connect
from ...events.catalog import Runtime
from ...events.errors import quoted
from ...events.loop import require_running
from ...transport.environment import variable
from ...web.racing import first_to_end
from .. import arguments
from ..arguments import labels_of, port_option, seconds_of
from ..invocation import Invocation, Key, WrongUsage, run_as_server, show_warnings

if TYPE_CHECKING:
    from ...client.gateway.server import Server

_TOKEN = "LOOPSTEER_GATEWAY_TOKEN"
_OPEN_FILES = 20_000  # a stream takes two


@dataclass(kw_only=True)
class Serving:
    """The options of any gateway."""

    provider_key: Annotated[
        list[str] | None,
        typer.Option(metavar="URL=VARIABLE", help="The variable that holds an endpoint's key."),
    ] = None
    idle: Annotated[
        str, typer.Option(metavar="DURATION", help="A run ends after this long with no request.")
    ] = "5m"
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Lets a new process go on in an outage.")
    ] = None
    max_stale: Annotated[
        str, typer.Option(metavar="DURATION", help="How long into an outage runs may begin.")
    ] = "5m"

    def __post_init__(self) -> None:
        self.keys: dict[str, str] = {}
        for pair in self.provider_key or ():
            url, _, name = map(str.strip, pair.rpartition("="))
            if "://" not in url or not variable(name):  # the text may be a key, so it is not shown
                raise WrongUsage("--provider-key takes URL=VARIABLE, with a variable that is set")
            self.keys[url] = variable(name)

    def connect(self, cli: Invocation, **options: Any) -> AbstractAsyncContextManager[Steer]:
        options |= {"cache": self.cache, "max_stale": seconds_of(self.max_stale)}
        return connect(cli.endpoint, actor=cli.actor, prefix=cli.prefix, **options)

    @asynccontextmanager
    async def server(
        self, steer: Steer, host: str, port: int, token: str, **options: Any
    ) -> AsyncIterator["Server"]:
        from ...client.gateway.exporting import export_spans
        from ...client.gateway.routes import Gateway
        from ...client.gateway.server import Server
        from ...web.server import listen

        export_spans()
        gateway = Gateway(steer, token, self.keys, seconds_of(self.idle), **options)
        async with Server(gateway, listen(host, port)).serving() as server:
            yield server


async def gateway(
    cli: Invocation,
    serving: Serving,
    host: Annotated[str, "The address to listen on."] = "127.0.0.1",
    port: Annotated[int, port_option(help="0 is any.")] = 8801,
) -> None:
    """Serve the providers' APIs, so that an agent in any language obeys its loop."""
    if not (token := variable(_TOKEN)):
        raise WrongUsage(f"set {_TOKEN} to a secret, which agents send as their API key")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    stop = run_as_server(logging.WARNING)
    async with serving.connect(cli) as steer, serving.server(steer, host, port, token) as server:
        cli.answer({"url": server.url}, f"The gateway is ready at {server.url}. Ctrl-C stops it.")
        await stop.wait()
        stop.clear()  # a second signal drops the streams
        await first_to_end(server.finish(), stop.wait())


async def exec_(
    cli: Invocation,
    serving: Serving,
    loop: arguments.Loop,
    command: Annotated[list[str], "What to run, after --."],
    key: Key = None,
    definition: Annotated[str | None, "Start the loop on this, if it is not running."] = None,
    label: arguments.Labels = None,
    catalog: arguments.Catalog = None,
    harness: arguments.Harness = None,
    model: arguments.Alias = None,
    effort: arguments.Effort = None,
) -> None:
    """Run a command, such as a coding agent, under a gateway of its own for one loop."""
    from .. import child

    if catalog is None and (harness or model or effort):
        raise WrongUsage("--harness, --model and --effort need --catalog")
    choice = RuntimeChoice(catalog=catalog or "", harness=harness, alias=model, effort=effort)
    async with serving.connect(cli, no_service_timeout=3) as steer:
        if definition:
            if catalog and steer.reachable:  # so that a refusal starts no loop
                asked = {"harness": harness, "alias": model, "effort": effort}
                _require_gateway(await steer.resolve(catalog, definition, **asked))
            steered = await steer.start(
                None if key else loop,
                key=key,
                definition=definition,
                labels=labels_of(label),
                runtime=choice if catalog else None,
            )
        elif label or harness or model or effort:
            raise WrongUsage("labels and a catalog's choices are for a start; give --definition")
        else:
            steered = await steer.controller(loop)
        name, small = _names_for(steered, catalog)
        show_warnings()
        token = f"ls-{secrets.token_urlsafe()}"
        options = {"only": loop, "small_model": small}
        async with serving.server(steer, "127.0.0.1", 0, token, **options) as server:
            url = f"{server.url}/loops/{loop}"
            code = await child.run(
                command, child.environment(url, token, name, small, serving.keys)
            )
    raise typer.Exit(code)


def _names_for(loop: Controller, catalog: str | None) -> tuple[str | None, str | None]:
    """The names by which a harness should ask for the loop's model, and for its small one."""
    require_running(loop.id, loop.status)
    if catalog and (loop.catalog and loop.catalog.name) != catalog:
        message = f"{loop.id} was not started from the catalog {quoted(catalog)}; use a new id"
        raise ChangeError("loop_exists", message)
    if (runtime := loop.runtime) is None:
        return loop.model.name if loop.model else None, None
    _require_gateway(runtime)
    # If both had one name, every request would go to the small model and miss any change.
    small = runtime.small_model if runtime.small_model != runtime.target_alias else ""
    return runtime.target_alias, small or None


def _require_gateway(runtime: Runtime) -> None:
    if runtime.source != "gateway":
        raise ChangeError(
            "invalid_source",
            f"the entry for {runtime.agent_type} on {runtime.agent_harness} is native: its harness "
            "uses its own login, so no request would pass the gateway; choose a gateway entry",
        )
