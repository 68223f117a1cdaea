"""What every command shares: its connection options, and how an error becomes an exit code."""

import asyncio
import inspect
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, fields, is_dataclass
from time import monotonic
from typing import Annotated, Any, NoReturn, TypeVar, get_args

import typer
import uvloop
from msgspec import UNSET
from msgspec.structs import asdict
from typer.core import TyperCommand

from ..client import NotAdopted, Steer, connect
from ..client.caller import UNANSWERED
from ..events.errors import JOURNAL_DAMAGED, LoopsteerError, OutcomeUnknown, Unavailable
from ..events.replies import Done, Refused
from ..events.subjects import DEFAULT_PREFIX, Subjects, loop_for
from ..transport.endpoint import ConnectionOptions, Endpoint
from ..wording import teams
from ..wording.layout import Paragraph
from .terminal import clear_screen, print_json, say, warn, warn_of

FAILED, WRONG_USAGE, UNSURE = 1, 2, 3

T = TypeVar("T")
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


def _option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel="Connection", show_default=False
    )


@dataclass(kw_only=True, repr=False)
class Invocation:
    json: Annotated[bool, "Print JSON, for programs."] = False
    server: Annotated[
        str | None,
        _option(help="Default: NATS_URL, else the context's, else localhost.", metavar="URL"),
    ] = None
    context: Annotated[
        str | None, _option(help="Of the nats tool. Default: NATS_CONTEXT, else the selected one.")
    ] = None
    actor: Annotated[
        str | None,
        _option(help="Who the journal names. Default: the NATS user, else your login name."),
    ] = None
    prefix: Annotated[str, _option(help="Of subjects and streams. Default: loopsteer.")] = (
        DEFAULT_PREFIX
    )
    creds: Annotated[str | None, _option(help="Default: NATS_CREDS.", metavar="FILE")] = None
    user: Annotated[str | None, _option(help="Default: NATS_USER.")] = None
    password: Annotated[
        str | None, _option(help="Better in NATS_PASSWORD, which ps does not show.")
    ] = None
    token: Annotated[str | None, _option(help="Better in NATS_TOKEN.")] = None
    token_file: Annotated[
        str | None,
        _option(help="A token that is renewed. Default: NATS_TOKEN_FILE.", metavar="FILE"),
    ] = None
    nkey: Annotated[str | None, _option(help="A seed. Default: NATS_NKEY.", metavar="FILE")] = None
    tls_ca: Annotated[
        str | None, _option("--tls-ca", "--tlsca", help="Default: NATS_CA.", metavar="FILE")
    ] = None
    tls_cert: Annotated[
        str | None, _option("--tls-cert", "--tlscert", help="Default: NATS_CERT.", metavar="FILE")
    ] = None
    tls_key: Annotated[
        str | None, _option("--tls-key", "--tlskey", help="Default: NATS_KEY.", metavar="FILE")
    ] = None
    tls_first: Annotated[
        bool, _option("--tls-first", "--tlsfirst", help="Shake hands before the server's greeting.")
    ] = False
    js_domain: Annotated[str | None, _option(help="The JetStream domain.")] = None

    @property
    def subjects(self) -> Subjects:
        return Subjects(self.prefix)

    @property
    def endpoint(self) -> Endpoint:
        options = {name: getattr(self, name) for name in ConnectionOptions.__annotations__}
        return Endpoint.find(self.server, **options)

    def connect(self, timeout: float = 15.0) -> AbstractAsyncContextManager[Steer]:
        # If no service runs at all, tell the person soon.
        return connect(
            self.endpoint,
            actor=self.actor,
            prefix=self.prefix,
            timeout=timeout,
            no_service_timeout=3,
        )

    def answer(self, reply: Mapping[str, object], *paragraphs: Paragraph) -> None:
        """Prints the reply with --json, and otherwise the paragraphs."""
        if self.json:
            print_json({"ok": True} | {name: it for name, it in reply.items() if it is not UNSET})
        self.say(*paragraphs)

    def conclude(self, reply: Mapping[str, object], *paragraphs: Paragraph) -> None:
        """Answers, and then exits with 1 unless the reply is `ok`."""
        self.answer(reply, *paragraphs)
        if not reply["ok"]:
            raise typer.Exit(FAILED)

    def heed_approval(self, done: Done) -> None:
        """Ends a command whose change was only proposed. After a dry run, says if it must be."""
        if proposal := done.proposal:
            how = f"Somebody else applies it with `loopsteer approve {proposal.id}`."
            self.answer({"changed": False, "proposal": proposal}, *teams.proposal(proposal), how)
            raise typer.Exit
        if done.needs_approval:
            self.say(teams.would_need_approval(done.needs_approval))

    def say(self, *paragraphs: Paragraph) -> None:
        """Prints for people, so not with --json."""
        if not self.json:
            say(*paragraphs)

    async def show_current(
        self, fetch: Callable[[], Awaitable[T]], show: Callable[[T], None], watch: bool
    ) -> T:
        """Shows an answer and returns it. With `watch`, goes on to show each later one instead."""
        show(shown := await fetch())
        if watch:
            show_warnings()
        while watch:
            began = monotonic()
            with suppress(Unavailable):
                if (latest := await fetch()) != shown:
                    if not self.json:
                        clear_screen()
                    show(shown := latest)
            await asyncio.sleep(0.5 + min(4 * (monotonic() - began), 1.5))  # longer if it is slow
        return shown


class WrongUsage(LoopsteerError):
    def __init__(self, message: str) -> None:
        super().__init__("bad_request", message)


def run_as_server(log_level: int) -> asyncio.Event:
    """Logs as JSON from here on, and returns an event that a signal to stop will set."""
    from ..services.telemetry.logs import log_as_json

    log_as_json(log_level)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number != signal.SIGHUP:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def problems_of(failed: Mapping[str, LoopsteerError]) -> list[dict[str, Any]]:
    return [{"loop": loop, **asdict(error.problem)} for loop, error in failed.items()]


def exit_for(failed: Mapping[str, LoopsteerError]) -> typer.Exit:
    """Returns the exit of a command that failed on these loops."""
    is_unsure = any(isinstance(error, UNANSWERED) for error in failed.values())
    return typer.Exit(UNSURE if is_unsure else FAILED)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def show_warnings() -> None:
    """Prints the client's warnings, so that an outage does not look like a quiet fleet."""
    logging.getLogger("loopsteer").addHandler(_Warnings(logging.WARNING))


Key = Annotated[
    str | None, typer.Option(metavar="TEXT", help="In place of the loop's id: its key.")
]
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
        # A flag that is given its name gets no `--no-` twin.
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
        for name, group in groups.items():
            given[name] = group(**{field.name: given[field.name] for field in fields(group)})
        cli: Invocation = given["cli"]
        # A failing command prints its own error. Long-running ones call `show_warnings` too.
        logging.getLogger("loopsteer").addHandler(logging.NullHandler())
        try:
            uvloop.run(action(**{name: given[name] for name in declared}))
            sys.stdout.flush()
        except LoopsteerError as error:
            _fail(error, cli.json)
        except NotAdopted as error:
            warn(str(error))
            raise typer.Exit(UNSURE) from None
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            if error.filename:
                _fail(WrongUsage(f"{error.filename}: {error.strerror}"), cli.json)
            warn(f"error: {error.strerror}")
            raise typer.Exit(FAILED) from None

    command.__doc__ = action.__doc__
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in options}
    return command
