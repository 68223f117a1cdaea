"""The changes that wait for a second person, who approves or rejects them here."""

from starlette.responses import Response

from ....events import commands, queries, replies
from ....events.errors import LoopsteerError
from ...statuses import status_of
from ..page import go_to
from ..visit import Visit, read_form


async def proposals(visit: Visit) -> Response:
    found = await visit.ask(visit.filters(queries.ListProposals, "status"), replies.ProposalsPage)
    return visit.page("proposals", found=found)


async def proposal(visit: Visit) -> Response:
    error = None
    if visit.request.method == "POST":
        form = await read_form(visit.request)
        decide = commands.Approve if "approve" in form else commands.Reject
        try:
            command = decide(reason=form.get("reason", "").strip() or None)
            await visit.login.steer.command(visit.name, command, replies.ProposalDone)
            return go_to(visit.request, f"/proposals/{visit.name}")
        except LoopsteerError as failure:
            error = failure
    report = (await visit.ask(queries.GetProposal(), replies.ProposalReply, visit.name)).proposal
    return visit.page("proposal", status_of(error) if error else 200, report=report, error=error)
