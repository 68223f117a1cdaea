"""The command that sends notices."""

import asyncio
import logging
import os
from typing import Annotated

import typer

from ...events.errors import ChangeError
from ...transport.link import Link
from ..invocation import Invocation, WrongUsage
from .running import stop_on_signal


async def notify(
    cli: Invocation,
    to: Annotated[
        list[str],
        typer.Option(
            metavar="URL",
            envvar="LOOPSTEER_NOTIFY_TO",
            help="A webhook's http(s) URL, or one of Apprise's, such as slack://…. May repeat.",
        ),
    ],
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Such as mode_changed. May repeat. Default: override, failover and rollout.",
        ),
    ] = None,
) -> None:
    """Send overrides, failovers and rollouts on to chat, pagers and webhooks."""
    from ...services.notices.choice import DEFAULT_TYPES, Choice
    from ...services.notices.notifier import Notifier
    from ...services.notices.receivers import SECRET_VARIABLE, receivers_at
    from ...services.telemetry.logs import log_as_json
    from ..render.notices import notice_of

    try:
        choice = Choice(types or DEFAULT_TYPES)
        receivers = receivers_at(to, os.environ.get(SECRET_VARIABLE), notice_of)
    except ChangeError as refusal:
        raise WrongUsage(str(refusal)) from None
    log_as_json(logging.INFO)
    stopped = asyncio.create_task(stop_on_signal().wait())
    async with Link.open(cli.endpoint, cli.actor or "notifier") as link:
        running = asyncio.create_task(Notifier(link, cli.subjects, choice, receivers).run())
        stopped.add_done_callback(lambda _: running.cancel())
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()
