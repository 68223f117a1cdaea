"""Turns a command's function into a Typer command, and its errors into exit codes."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, NoReturn, get_args

import typer
import uvloop
from typer.core import TyperCommand

from ..client import NotAdopted
from ..events.errors import JOURNAL_DAMAGED, LoopsteerError, OutcomeUnknown, Unavailable
from ..events.replies import Refused
from ..events.subjects import loop_for
from ..transport.endpoint import ConnectionOptions
from .invocation import FAILED, UNSURE, WRONG_USAGE, Key, WrongUsage
from .terminal import print_json, warn, warn_of

Action = Callable[..., Coroutine[Any, Any, None]]

# A refusal that names one of these fields is a mistake in the command line, and exits with 2.
_FILTERS = "selector", "when_model", "when_provider", "by", "types", "redefine"
_USAGE_FIELDS = {
    "issuer",
    *_FILTERS,
    "server",
    "tls",
    "actor",
    "prefix",
    *ConnectionOptions.__annotations__,
}
_EXCLUSIVE = (
    ("propose", "emergency"),
    ("handover", "interrupt"),
    ("mode", "base_mode"),
    ("turn", "at"),
)
_KEY = inspect.Parameter("key", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Key)


class StrictCommand(TyperCommand):
    """Refuses an empty value, as from an unset shell variable, and repeated or clashing options.

    It also turns `--key` into the loop's id, which is a command's first argument.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args([*args])

        def refuse(message: str) -> NoReturn:
            _fail(WrongUsage(message), "json" in values)

        for parameter in () if values.get("help") else order:
            given = values.get(parameter.name or "")
            name = max(parameter.opts, key=len)
            texts = given if isinstance(given, list) else [given]
            if any(isinstance(text, str) and not text.strip() for text in texts):
                hint = " For the base mode, pass --base-mode" * (name == "--mode")
                refuse(f"{name} is empty; is a variable not set?{hint}")
            if order.count(parameter) > 1 and not parameter.multiple:
                refuse(f"{name} is given twice; give it once")
        for one, other in _EXCLUSIVE:
            if values.get(one) and values.get(other) and not values.get("help"):
                refuse(f"give --{one} or --{other}, not both".replace("_", "-"))
        if isinstance(key := values.get("key"), str):
            wanted = [p.name for p in self.params if p.param_type_name == "argument"]
            if wanted == ["loop"] and isinstance(values.get("loop"), str):
                refuse("give a loop's id or its --key, not both")
            args = [loop_for(key), *args]
        return super().parse_args(ctx, args)


def _fail(error: LoopsteerError, json: bool) -> NoReturn:
    if json:
        print_json(Refused(error=error.problem))
    warn_of(error)
    if isinstance(error, Unavailable | OutcomeUnknown) and error.cause != JOURNAL_DAMAGED:
        raise typer.Exit(UNSURE)
    misused = error.kind == "bad_request" and error.field in _USAGE_FIELDS
    raise typer.Exit(WRONG_USAGE if misused or isinstance(error, WrongUsage) else FAILED)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    """Reads `Annotated[T, "help"]` as an option, or as an argument if there is no default."""
    shape, said = get_args(parameter.annotation)
    if isinstance(said, str) and parameter.default is parameter.empty:
        said = typer.Argument(help=said, show_default=False)
    elif isinstance(said, str):
        # Naming a flag keeps Typer from adding its `--no-` twin.
        flag = [f"--{parameter.name.replace('_', '-')}"] if shape is bool else []
        said = typer.Option(*flag, help=said)
    return parameter.replace(annotation=Annotated[shape, said])


def as_command(action: Action) -> Callable[..., None]:
    """Makes `async def action(cli: Invocation, ...)` a Typer command.

    A parameter that is a dataclass, such as `cli`, stands for an option for each of its fields.
    A parameter is marked as in Typer, or with only its help: `Annotated[bool, "Do it."]`.
    An action whose first argument is `loop` gets the option `--key`, and need not declare it.
    """
    declared = inspect.signature(action).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in declared.items() if is_dataclass(p.annotation)
    }
    options = [it for name, it in declared.items() if name not in groups]
    if options and options[0].name == "loop" and "key" not in declared:
        options.append(_KEY)
    for group in reversed(groups.values()):
        options += inspect.signature(group).parameters.values()
    options = [*map(_for_typer, options)]

    def command(**given: Any) -> None:
        # A failing command prints its own error. Long-running ones call `show_warnings` too.
        logging.getLogger("loopsteer").addHandler(logging.NullHandler())
        try:
            for name, group in groups.items():
                given[name] = group(**{field.name: given[field.name] for field in fields(group)})
            uvloop.run(action(**{name: given[name] for name in declared}))
            sys.stdout.flush()
        except LoopsteerError as error:
            _fail(error, given["json"])
        except NotAdopted as error:
            warn(str(error))
            raise typer.Exit(UNSURE) from None
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            if error.filename:
                _fail(WrongUsage(f"{error.filename}: {error.strerror}"), given["json"])
            warn(f"error: {error.strerror}")
            raise typer.Exit(FAILED) from None

    command.__doc__ = action.__doc__
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in options}
    return command
