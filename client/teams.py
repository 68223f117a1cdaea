"""The client's teams and proposals."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, Unpack

from ..events import commands, queries, replies
from ..events.parsing import convert
from ..events.proposal import ProposalReport, ProposalStatus
from ..events.team import ALL_TEAMS, Team, TeamReport
from .caller import Caller
from .controller import Options


class Teamwork:
    _caller: Caller

    async def set_teams(
        self, teams: Mapping[str, Team | Mapping[str, Any] | None], **options: Unpack[Options]
    ) -> replies.TeamsDone:
        """Declares these teams, and removes those that are None. The others stay."""
        given = {
            name: convert(dict(team), Team, f"teams.{name}") if isinstance(team, Mapping) else team
            for name, team in teams.items()
        }
        command = commands.SetTeams(teams=given, **options)
        return await self._caller.command(ALL_TEAMS, command, replies.TeamsDone)

    async def teams(self) -> AsyncIterator[TeamReport]:
        for team in (await self._caller.query(queries.ListTeams(), replies.TeamsReply)).teams:
            yield team

    async def whoami(self) -> replies.WhoReply:
        """Our actor, its groups and its teams."""
        return await self._caller.query(queries.WhoAmI(actor=self._caller.actor), replies.WhoReply)

    def proposals(self, *, status: ProposalStatus | None = None) -> AsyncIterator[ProposalReport]:
        """Newest first. Any change makes one if you give it `propose=True`."""
        query = queries.ListProposals(status=status)
        return self._caller.items(query, replies.ProposalsPage, lambda page: page.proposals)

    async def proposal(self, id: str) -> ProposalReport:
        return (await self._caller.query(queries.GetProposal(), replies.ProposalReply, id)).proposal

    async def approve(self, id: str, **options: Unpack[Options]) -> replies.ProposalDone:
        """Applies somebody else's proposal, in both names."""
        return await self._caller.command(id, commands.Approve(**options), replies.ProposalDone)

    async def reject(self, id: str, **options: Unpack[Options]) -> replies.ProposalDone:
        """Closes a proposal without applying it. Its author may do so too."""
        return await self._caller.command(id, commands.Reject(**options), replies.ProposalDone)
