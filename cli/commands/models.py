"""The commands that look at models: how they have done, and whether they answer now."""

import asyncio
import sys
from contextlib import suppress
from time import monotonic
from typing import Annotated

import typer

from ...client import ChangeError, Failure, Model, Unavailable
from ..invocation import FAILED, Invocation, show_warnings
from ..render.models import Probed, print_models, print_probes

_REFRESH = 1.0  # seconds


async def models(
    cli: Invocation,
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list current.")] = False,
) -> None:
    """Show each model's state, and its requests, failures and latency in the last minute."""
    async with cli.connect() as steer:
        print_models(cli.json, shown := [report async for report in steer.models()])
        if watch:
            show_warnings()
        while watch:
            await asyncio.sleep(_REFRESH)
            with suppress(Unavailable):
                if (latest := [report async for report in steer.models()]) != shown:
                    print_models(cli.json, shown := latest, redraw=sys.stdout.isatty())


async def probe(
    cli: Invocation,
    definition: Annotated[str, typer.Argument(help="Its latest revision.", show_default=False)],
) -> None:
    """Send one tiny request to each of a definition's models, with this machine's keys."""
    try:
        from ...client.wire.probe import probe as ask
        from ...client.wire.provider import CannotEnforce
    except ImportError:
        message = 'probe needs an extra; install loopsteer with ".[adapters]"'
        raise ChangeError("check_failed", message) from None
    async with cli.connect() as steer:
        bound = (await steer.definition(definition)).definition
    named = [*bound.models.items(), *((mode.model_alias, mode.model) for mode in bound.modes)]
    each_once = {model.served_at: (alias, model) for alias, model in reversed(named)}

    async def try_one(alias: str | None, model: Model) -> Probed:
        began, refusal = monotonic(), None
        try:
            failure = await ask(model)
        except CannotEnforce as error:
            failure, refusal = Failure("agent"), str(error)
        return Probed(
            alias,
            model.provider,
            model.name,
            model.base_url,
            failure is None,
            failure,
            refusal,
            round(monotonic() - began, 3),
        )

    probed = await asyncio.gather(*(try_one(*each) for each in reversed(each_once.values())))
    print_probes(cli.json, probed)
    if not all(each.ok for each in probed):
        raise typer.Exit(FAILED)
