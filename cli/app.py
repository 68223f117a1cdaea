"""The commands, in the order that `--help` lists them."""

import gc
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

_PANELS = {
    "Run": "running.dev running.serve running.web running.mirror notify.notify doctor.doctor",
    "Connect agents": "gateway.gateway gateway.exec_",
    "Define": "apply.check apply.apply definitions.definitions definitions.diff "
    "definitions.rollout scores.score",
    "Steer": "loops.start loops.set_ loops.label loops.interrupt loops.stop",
    "Steer a fleet": "overrides.override overrides.revert overrides.overrides overrides.failover",
    "Spend": "spend_limits.spend_limits spend_limits.spend_limit",
    "Teams": "teams.teams teams.whoami teams.proposals teams.approve teams.reject "
    "sign_on.login sign_on.logout sign_on.auth",
    "Look": "views.show views.ls views.watch questions.turns models.models models.probe "
    "models.incidents views.resolve",
    "Ask": "history.history history.explain questions.log questions.usage",
    "Audit": "audit.export audit.checkpoint audit.verify audit.restore",
}
_COMMANDS = {
    path.partition(".")[2].rstrip("_").replace("_", "-"): (panel, *path.split("."))
    for panel, paths in _PANELS.items()
    for path in paths.split()
}


def _options(
    version: Annotated[bool, typer.Option("--version", help="Print it, and exit.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"loopsteer {metadata.version('loopsteer')}")


def _import_nats_without_aiohttp() -> None:
    """Keeps nats-py from importing aiohttp, which is slow to load and only for WebSockets."""
    if "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
        import_module("nats")
        del sys.modules["aiohttp"]


def main() -> None:
    # A large fleet has many objects and few cycles, and a full collection stalls every request.
    gc.set_threshold(20_000, 2, 2000)
    _import_nats_without_aiohttp()
    from .as_command import StrictCommand, as_command

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    app = typer.Typer(
        help="Change what running LLM agents run on, and prove what each turn ran under.",
        epilog="Exit codes: 0 done, 1 refused or check failed, 2 wrong usage, "
        "3 unreachable, outcome unknown or not yet adopted.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they print local variables, passwords among them
    )
    app.callback(invoke_without_command=True)(_options)
    # Import only the command that was asked for: importing all is slower than most commands.
    for name in _COMMANDS.keys() & sys.argv[1:2] or _COMMANDS:
        panel, module, function = _COMMANDS[name]
        action = getattr(import_module(f".commands.{module}", __package__), function)
        if isinstance(action, typer.Typer):
            app.add_typer(action, name=name, rich_help_panel=panel)
        else:
            app.command(name, cls=StrictCommand, rich_help_panel=panel)(as_command(action))
    app(prog_name="loopsteer")
