"""The changes that wait for a second person, who approves or rejects them here."""

import asyncio

from msgspec import convert
from msgspec.structs import replace
from starlette.responses import Response

from ....events import commands, queries, replies
from ....events.errors import ChangeError, LoopsteerError, Unavailable
from ....events.operations import reply_to
from ....events.proposal import ProposalReport
from ....wording.layout import Caution, Paragraph
from ....wording.teams import proposed_change
from ..page import go_to
from ..previews import preview_of
from ..visit import ROWS, Visit, read_form


async def proposals(visit: Visit) -> Response:
    listed = visit.filters(queries.ListProposals, "status")
    waiting, found = await asyncio.gather(
        visit.ask(queries.ListProposals(status="pending", limit=ROWS), replies.ProposalsPage),
        visit.ask(listed, replies.ProposalsPage),
    )
    return visit.page("proposals", waiting=waiting, found=found)


async def proposal(visit: Visit) -> Response:
    if visit.request.method == "POST":
        return await _decide(visit)
    report = (await visit.ask(queries.GetProposal(), replies.ProposalReply, visit.name)).proposal
    is_open = report.status == "pending"
    return visit.page(
        "proposal",
        report=report,
        said=(is_open and await _as_previewed(visit, report)) or proposed_change(report),
        no_approval=is_open and await _why_not(visit, commands.Approve(dry_run=True)),
        no_rejection=is_open and await _why_not(visit, commands.Reject(dry_run=True)),
    )


async def _decide(visit: Visit) -> Response:
    form, here = await read_form(visit.request), f"/proposals/{visit.name}"
    decide = commands.Approve if "approve" in form else commands.Reject
    try:
        command = decide(reason=form.get("reason", "").strip() or None)
        await visit.login.steer.command(visit.name, command, replies.ProposalDone)
    except LoopsteerError as error:
        lead = "That did not work" if isinstance(error, ChangeError) else "The outcome is unknown"
        visit.login.known["outcome", visit.name] = [Caution(f"{lead}: {error.message}.")]
        here += f"?done={visit.name}"
    return go_to(visit.request, here)


async def _as_previewed(visit: Visit, report: ProposalReport) -> list[Paragraph]:
    """Words the stored dry run. Its target is as it was then, or the proposal would have failed."""
    if report.dry_run is None:
        return []
    command = replace(convert(report.command, commands.COMMANDS[report.verb]), dry_run=True)
    return await preview_of(visit, report.name, command, convert(report.dry_run, reply_to(command)))


async def _why_not(visit: Visit, dry_run: commands.Command) -> str:
    """Returns why this user may not make a decision, or nothing if they may."""
    key = "why not", dry_run.verb, visit.name
    if (why := visit.login.known.get(key)) is None:
        try:
            await visit.login.steer.command(visit.name, dry_run, replies.ProposalDone)
            why = ""
        except Unavailable:
            raise
        except ChangeError as refusal:
            why = refusal.message
        visit.login.known[key] = why
    return str(why)
