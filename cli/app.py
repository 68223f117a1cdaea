"""The commands, in the order that `--help` lists them."""

import typer

from . import apply, audit, doctor, history, loops, overrides, running, views
from .invocation import Action, as_command

_PANELS: dict[str, list[Action]] = {
    "Run": [running.dev, running.serve, running.mirror, doctor.doctor],
    "Steer": [apply.apply, loops.start, loops.set_, loops.interrupt, loops.stop],
    "Steer a fleet": [overrides.override, overrides.revert, overrides.overrides],
    "Look": [views.show, views.ls, views.watch, history.turns, views.resolve],
    "Audit": [
        history.history,
        history.explain,
        audit.export,
        audit.checkpoint,
        audit.verify,
        audit.restore,
    ],
}


def main() -> None:
    app = typer.Typer(
        help="Change what running LLM agents run on, and prove what each turn ran under.",
        epilog="Exit codes: 0 done, 1 refused or check failed, 2 wrong usage, "
        "3 unreachable, outcome unknown or not yet adopted.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they print local variables, passwords among them
    )
    for panel, functions in _PANELS.items():
        for function in functions:
            app.command(function.__name__.rstrip("_"), rich_help_panel=panel)(as_command(function))
    app(prog_name="loopsteer")
