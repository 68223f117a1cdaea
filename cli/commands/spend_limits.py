"""The commands that list spend limits, and that raise, lower or remove one."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from ...events.spend_limit import SpendLimitReport
from ...wording import spend_limits as wording
from .. import arguments
from ..arguments import dollars_of, seconds_of
from ..invocation import Invocation, WrongUsage


async def spend_limits(
    cli: Invocation,
    loop: Annotated[str | None, "Only those that cover this loop, as they stand for it."] = None,
    watch: Annotated[bool, "Keep the list current."] = False,
) -> None:
    """List the spend limits, with what has been spent under each."""

    async def fetch() -> list[SpendLimitReport]:
        return [report async for report in steer.spend_limits(loop=loop)]

    def show(reports: list[SpendLimitReport]) -> None:
        cli.answer({"limits": reports}, *wording.listing(reports))

    async with cli.connect() as steer:
        await cli.show_current(fetch, show, watch)


async def spend_limit(
    cli: Invocation,
    sending: arguments.Sending,
    name: Annotated[str, "The limit's name, from `spend-limits`."],
    dollars: Annotated[
        str | None, typer.Option(metavar="80", help="The new limit. 0 halts its loops.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="4h", help="Then it is as before.")
    ] = None,
    remove: Annotated[bool, "Take the limit away."] = False,
) -> None:
    """Raise, lower or remove a spend limit. A new one is declared in a file, for `apply`."""
    if remove == (dollars is not None) or (remove and duration is not None):
        raise WrongUsage("give either --dollars, perhaps with --for, or --remove")
    amount = None if dollars is None else dollars_of(dollars)
    expires_in = None if duration is None else seconds_of(duration)
    async with cli.connect() as steer:
        if amount is None:
            done = await steer.remove_spend_limit(name, **vars(sending))
        else:
            done = await steer.spend_limit(
                name, dollars=amount, expires_in=expires_in, **vars(sending)
            )
    cli.exit_if_proposed(done)
    cli.answer(asdict(done), *wording.verdict(done, sending.dry_run))
