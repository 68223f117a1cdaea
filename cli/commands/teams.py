"""The commands about teams and proposals."""

from datetime import timedelta
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...events.value import now
from ...wording import teams as wording
from ...wording.layout import table
from .. import arguments
from ..invocation import Invocation

Id = Annotated[str, "The proposal's id, from `proposals`."]

_RECENT = timedelta(days=2)


async def teams(
    cli: Invocation,
    sending: arguments.Sending,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="TEAM", help="Remove this team. Can be repeated.")
    ] = None,
) -> None:
    """List the teams. `apply` declares and changes them."""
    async with cli.connect() as steer:
        if remove:
            done = await steer.set_teams(dict.fromkeys(remove), **vars(sending))
            cli.exit_if_proposed(done)
            cli.answer(asdict(done), *wording.teams_set(done, sending.dry_run))
            return
        found = [team async for team in steer.teams()]
    none = "No team is declared, so NATS's permissions alone decide who may do what."
    cli.answer({"teams": found}, table(wording.TEAMS, found) if found else none)


async def whoami(cli: Invocation) -> None:
    """Show who the journal names for you, with your groups and teams."""
    async with cli.connect() as steer:
        who = await steer.whoami()
    cli.answer(asdict(who), wording.whoami(who))


async def proposals(
    cli: Invocation,
    id: Annotated[str | None, typer.Argument(help="Show this one, with its dry run.")] = None,
    all: Annotated[bool, "Also those from over two days ago."] = False,
) -> None:
    """List the changes that wait for approval, and those of the last two days."""
    async with cli.connect() as steer:
        if id is not None:
            report = await steer.proposal(id)
            cli.answer({"proposal": report}, *wording.proposal(report))
            return
        found = [it async for it in steer.proposals() if all or now() - it.proposed_at < _RECENT]
    cli.answer({"proposals": found}, table(wording.PROPOSALS, found) if found else "None.")


async def approve(
    cli: Invocation, id: Id, reason: arguments.Reason = None, command_id: arguments.CommandId = None
) -> None:
    """Apply somebody else's proposal, in both names."""
    async with cli.connect() as steer:
        done = await steer.approve(id, reason=reason, command_id=command_id)
    cli.answer(asdict(done), *wording.proposal(done.proposal))


async def reject(
    cli: Invocation, id: Id, reason: arguments.Reason = None, command_id: arguments.CommandId = None
) -> None:
    """Close a proposal without applying it. You may withdraw your own."""
    async with cli.connect() as steer:
        done = await steer.reject(id, reason=reason, command_id=command_id)
    cli.answer(asdict(done), *wording.proposal(done.proposal))
