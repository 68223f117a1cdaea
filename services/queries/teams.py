"""Answers the queries about teams and proposals."""

from dataclasses import dataclass

from ...events import queries, replies
from ...events.errors import ChangeError
from ...events.team import ALL_TEAMS, TeamReport
from ...events.value import recast
from ...projections.live.proposals import report_of
from ..jetstream.clock import now
from ..state.journal_view import JournalView
from ..state.paging import fitting


@dataclass
class TeamQueries:
    journal: JournalView

    async def teams(self, _: str, query: queries.ListTeams) -> replies.TeamsReply:
        self.journal.find(aggregate := f"teams.{ALL_TEAMS}")  # raises if it is corrupt
        fleet = self.journal.fleet
        reports = tuple(
            recast(team, TeamReport, name=name, owns=fleet.owned_by(name))
            for name, team in fleet.teams.by_name.items()
        )
        return replies.TeamsReply(version=self.journal.version_of(aggregate), teams=reports)

    async def whoami(self, _: str, query: queries.WhoAmI) -> replies.WhoReply:
        if query.actor is None:
            message = "a query does not say who sent it, so name the actor"
            raise ChangeError("bad_request", message, field="actor")
        return replies.WhoReply(**self.journal.fleet.membership(query.actor, now())._asdict())

    async def proposal(self, id: str, query: queries.GetProposal) -> replies.ProposalReply:
        report = report_of(self.journal.proposal(id), now(), self.journal.version_of)
        return replies.ProposalReply(proposal=report)

    async def proposals(self, _: str, query: queries.ListProposals) -> replies.ProposalsPage:
        journal, moment = self.journal, now()
        found = (journal.replayed.get(f"proposal.{id}") for id in journal.names("proposal"))
        by_position = {it.positions[0]: it for it in found if it}
        reports = (
            report_of(by_position[position], moment, journal.version_of)
            for position in sorted(by_position, reverse=True)
            if query.after is None or position < query.after
        )
        wanted = (report for report in reports if query.status in (None, report.status))
        page, more = fitting(wanted, query.limit)
        last = journal.replayed[f"proposal.{page[-1].id}"].positions[0] if more else None
        return replies.ProposalsPage(proposals=page, next=last)
