"""The command that sends notices."""

import logging
import os
from contextlib import nullcontext
from typing import Annotated

import typer

from ...events.errors import ChangeError
from ...transport.environment import variable
from ...transport.link import Link
from ...web.racing import first_to_end
from ..arguments import HealthHost, HealthPort
from ..invocation import Invocation, WrongUsage, run_as_server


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
            help="Such as proposal. May repeat. Default: fleet-wide changes and emergencies.",
        ),
    ] = None,
    http_port: HealthPort = None,
    http_host: HealthHost = "127.0.0.1",
) -> None:
    """Send overrides, failovers and rollouts on to chat, pagers and webhooks."""
    from ...services.api.health import serving_health
    from ...services.notices.addresses import receivers_at
    from ...services.notices.choice import DEFAULT_TYPES, Choice
    from ...services.notices.notifier import Notifier

    try:
        choice = Choice(types or DEFAULT_TYPES)
        receivers = receivers_at(to)
    except ChangeError as refusal:
        raise WrongUsage(str(refusal)) from None
    # The HTTP libraries read these themselves, and would keep a stray space or CR.
    os.environ.update({n: variable(n) for n in os.environ if n.lower().endswith("_proxy")})
    stop = run_as_server(logging.INFO)
    async with Link.open(cli.endpoint, cli.actor or "notifier") as link:
        notifier = Notifier(link, cli.subjects, choice, receivers)
        checks = notifier.not_ready, notifier.metrics
        async with serving_health(http_host, http_port, *checks) if http_port else nullcontext():
            await first_to_end(notifier.run(), stop.wait())
