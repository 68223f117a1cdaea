"""What every command shares: its connection options, its output, and its exit codes."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Annotated, Any, TypeVar

import typer
from msgspec import UNSET
from msgspec.structs import asdict

from ..client import Steer, connect
from ..client.caller import UNANSWERED
from ..events.errors import LoopsteerError, Unavailable
from ..events.replies import Done
from ..events.subjects import DEFAULT_PREFIX, Subjects
from ..transport.endpoint import ConnectionOptions, Endpoint
from ..wording import teams
from ..wording.layout import Paragraph
from .terminal import clear_screen, print_json, say, warn

FAILED, WRONG_USAGE, UNSURE = 1, 2, 3

T = TypeVar("T")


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
        # A person should not wait 15 s to hear that no service is running.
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

    def exit_if_proposed(self, done: Done) -> None:
        """Exits if the change was only proposed. After a dry run, says if it needs approval."""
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
    """Logs as JSON from here on, and returns an event that SIGINT, SIGTERM or SIGHUP sets."""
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
