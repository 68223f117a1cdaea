"""The commands that look at models: how they have done, and whether they answer now."""

import asyncio
from time import monotonic
from typing import Annotated

import typer

from ...client import ChangeError, Failure, Model
from ...events.health import ModelReport
from ...wording.incidents import listing, timeline
from ...wording.models import Probed, health, probes
from ..invocation import Invocation


async def models(
    cli: Invocation,
    watch: Annotated[bool, "Keep the list current."] = False,
) -> None:
    """Show each model's state, and its requests, failures and latency in the last minute."""

    async def fetch() -> list[ModelReport]:
        return [report async for report in steer.models()]

    def show(reports: list[ModelReport]) -> None:
        cli.answer({"models": reports}, *health(reports))

    async with cli.connect() as steer:
        await cli.show_current(fetch, show, watch)


async def incidents(
    cli: Invocation,
    id: Annotated[int | None, typer.Argument(min=1, help="Show this one's steps.")] = None,
) -> None:
    """List the outages that have caused a failover, or show one's timeline."""
    async with cli.connect() as steer:
        found = [incident async for incident in steer.incidents(id=id)]
    said = timeline(found[0]) if id else [listing(found) if found else "There has been none."]
    cli.answer({"incidents": found}, *said)


async def probe(
    cli: Invocation,
    definition: Annotated[str, "Its latest revision."],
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
        took = round(monotonic() - began, 3)
        return Probed(alias, *model.served_at, failure is None, failure, refusal, took)

    probed = await asyncio.gather(*(try_one(*each) for each in reversed(each_once.values())))
    cli.conclude({"ok": all(each.ok for each in probed), "models": probed}, probes(probed))
