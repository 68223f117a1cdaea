"""Carries out the commands that say who is in which team."""

from dataclasses import dataclass

from ...domain.statement import Statement
from ...domain.team_checks import changed_teams
from ...events.commands import SetTeams, SignOn
from ...events.errors import ChangeError
from ...events.replies import Done, TeamsDone
from ...events.subjects import identity_for
from ...events.team import ALL_TEAMS, GroupsSet, TeamsSet
from ...events.value import recast
from ...projections.history import leaf_differences
from ..jetstream.clock import now
from ..state.journal_view import JournalView
from ..writing.command_context import CommandContext
from ..writing.writer import Writer


@dataclass
class TeamCommands:
    journal: JournalView
    writer: Writer

    async def set_teams(self, name: str, command: SetTeams, context: CommandContext) -> TeamsDone:
        _require_name(name, ALL_TEAMS)
        fleet, aggregate = self.journal.fleet, f"teams.{name}"
        before = fleet.teams

        def wanted() -> TeamsSet:
            nonlocal before
            before, groups = fleet.teams, fleet.membership(context.actor, now()).groups
            return changed_teams(before, command.teams, context.actor, groups)

        record = await self.writer.transact(
            aggregate,
            context,
            lambda teams: teams.restate(wanted()),
            lambda: Statement.begin(name, wanted()),
        )
        if record is None:
            return TeamsDone(changed=False, version=self.journal.version_of(aggregate), changes=())
        self.writer.sweep_due.set()  # a team's overrides follow its definitions
        changes = leaf_differences(before.by_name, record.data.teams)
        return TeamsDone(changed=True, version=record.version, changes=tuple(changes))

    async def sign_on(self, name: str, command: SignOn, context: CommandContext) -> Done:
        """Stores the groups of an actor's token. The same token again makes no record."""
        _require_name(name, identity_for(command.actor))
        groups = tuple(sorted({*command.groups}))
        token = recast(command, GroupsSet, groups=groups)
        record = await self.writer.transact(
            f"identity.{name}",
            context,
            lambda identity: identity.sign_on(token),
            lambda: Statement.begin(name, token) if groups else None,
        )
        return Done(changed=record is not None)


def _require_name(name: str, due: str) -> None:
    if name != due:
        raise ChangeError("bad_request", f"the name in this subject is {due}", field="name")
