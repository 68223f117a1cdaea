"""Who may send a command, and whether a second person must approve it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from ..events.commands import Change, Command, SetMode, SignOn
from ..events.errors import ChangeError, listed
from ..events.override import Select
from ..events.team import AUTH
from .reach import Known, Loops, Reach, Role, reach_of
from .teams import Membership, Teams


class Right(NamedTuple):
    team: str | None = None  # whose right is used. Commas separate several.
    confined_to: tuple[str, ...] = ()  # the teams whose loops the sender's selectors choose among
    guarded_by: tuple[str, ...] = ()  # the teams that ask for approval
    owners: frozenset[str | None] = frozenset()  # of all that it reaches. None stands for admins.


FREE = Right()

# These commands reach only their loop, so their rights can be cached by definition and labels.
_BY_THE_LOOP_ALONE, _REMEMBERED = {SetMode, Change}, 4096


def right_to(actor: str, name: str, command: Command, known: Known, now: datetime | None) -> Right:
    """Decides by what the command would reach. Raises `forbidden`."""
    fleet = known.fleet
    teams, is_special = fleet.teams, command.propose or command.emergency
    is_sign_on = actor == AUTH or isinstance(command, SignOn)
    if not (teams.by_name or is_special or is_sign_on or fleet.corrupt_teams):
        return FREE
    sender = fleet.membership(actor, now)
    is_plain = type(command) in _BY_THE_LOOP_ALONE and not (is_special or fleet.corrupt_teams)
    if not (is_plain and (basis := known.basis_of(name))):
        return _decide(sender, name, command, known)
    key = sender, basis.definition.name, *basis.labels.items()
    right: Right | None = teams.rights.get(key)
    if right is None:
        if len(teams.rights) >= _REMEMBERED:
            teams.rights.clear()
        right = teams.rights[key] = _decide(sender, name, command, known)
    return right


def _decide(sender: Membership, name: str, command: Command, known: Known) -> Right:
    fleet, actor = known.fleet, sender.actor
    teams, is_special = fleet.teams, command.propose or command.emergency
    confined = () if sender.admin else sender.teams
    reach = reach_of(name, command, known, confined)
    if (reach.role is Role.AUTH) != (actor == AUTH):
        raise _forbidden("groups come from a token, so only `loopsteer auth` may report them")
    if is_special and reach.role not in (Role.MEMBER, Role.ADMIN):
        message = f"{command.verb} never needs approval, so it takes neither propose nor emergency"
        raise ChangeError("bad_request", message, field="propose")
    # Agents keep working meanwhile.
    if fleet.corrupt_teams and reach.role in (Role.MEMBER, Role.ADMIN):
        raise ChangeError.of(fleet.corrupt_teams.problem)
    if not teams.by_name or reach.role in (Role.ANYONE, Role.AUTH):
        return FREE
    owners = {owner for loops in reach.loops for owner in _owners(teams, loops)}
    if reach.role is Role.ADMIN:
        owners.add(None)
    guards = _guards(teams, reach.loops) if reach.may_need_approval else ()
    team = _team_used(teams, sender, reach, owners)
    return Right(team, confined, tuple(sorted({*guards})), frozenset(owners))


def team_approving(teams: Teams, sender: Membership, proposer: str, proposed: Right) -> str | None:
    """Returns the team whose right lets an actor decide on a proposal. Raises `forbidden`."""
    if sender.actor.lower() == proposer.lower():  # signing on puts an address in lower case
        raise _forbidden(f"{proposer} proposed it, so somebody else must approve it")
    needed = {*proposed.guarded_by} or proposed.owners
    if needed <= {*sender.teams}:
        return _joined(needed)
    if sender.admin:
        return _admin_team(teams, sender)
    raise _forbidden(f"{sender.actor} may not decide on it; {who_approves(needed)} may")


def may_work_under(select: Select, teams: Teams, sender: Membership) -> bool:
    """Whether an actor may run the turns of some loop that a spend limit could cover."""
    owners = {teams.owner(select.definition)} if select.definition else {*select.teams}
    return sender.admin or not owners or _lacking(sender, Role.AGENT, {*owners}) != owners


def needs_approval(right: Right) -> ChangeError:
    message = (
        f"this could reach guarded loops, so {who_approves(right.guarded_by)} must approve it; "
        "send it with --propose or, if it cannot wait, with --emergency and a reason"
    )
    return ChangeError("needs_approval", message, allowed=right.guarded_by)


def who_approves(teams: Iterable[str | None]) -> str:
    if None in (names := [*teams]):
        return "another admin"
    of = listed(sorted(filter(None, names)))
    return f"another member of {'each of ' * (len(names) > 1)}{of}, or another admin,"


def _owners(teams: Teams, loops: Loops) -> Iterable[str | None]:
    if loops.definition is not None:
        return (teams.owner(loops.definition),)
    return loops.teams or (None,)


def _guards(teams: Teams, reached: Iterable[Loops]) -> Iterator[str]:
    """Yields the teams whose approval is needed. Admins guard the definitions with no owner."""
    for loops in reached:
        if loops.definition is None:
            names: Iterable[str] = loops.teams or teams.by_name
        else:
            names = (owner,) if (owner := teams.owner(loops.definition)) else teams.admins
        for name in names:
            approval = name in teams.by_name and teams.by_name[name].approval
            if approval is True or (approval and loops.may_match(approval)):
                yield name


def _team_used(
    teams: Teams, sender: Membership, reach: Reach, owners: set[str | None]
) -> str | None:
    if not (lacking := _lacking(sender, reach.role, owners)):
        return _joined(owners)
    if sender.admin:
        return _admin_team(teams, sender)
    raise _forbidden(f"{sender.actor} may not do this: {_why(teams, sender, reach, lacking)}")


def _lacking(sender: Membership, role: Role, owners: set[str | None]) -> set[str | None]:
    lacking = owners.difference(sender.teams)
    if role is Role.AGENT:
        lacking.difference_update(sender.agent_of)
        if sender.teams or not sender.agent_of:
            lacking.discard(None)  # an unowned definition is closed only to teams' agents
    return lacking


def _why(teams: Teams, sender: Membership, reach: Reach, lacking: set[str | None]) -> str:
    if reach.role is Role.ADMIN:
        return "only admins may"
    if sender.agent_of and not sender.teams:
        return (
            f"an agent of {listed(sender.agent_of)} only starts that team's loops, runs their "
            "turns, reports and scores"
        )
    loops = next(it for it in reach.loops if not lacking.isdisjoint(_owners(teams, it)))
    if loops.definition is not None and (owner := teams.owner(loops.definition)):
        return f"it reaches the definition {loops.definition}, which the team {owner} owns"
    if loops.definition is not None:
        return f"no team owns the definition {loops.definition}, so only admins change it"
    if loops.teams:
        return f"it reaches the loops of {listed(loops.teams)}"
    hint = "; to reach your team's loops, give a definition or a selector" * bool(sender.teams)
    return f"it could reach the whole fleet, which only admins change{hint}"


def _admin_team(teams: Teams, admin: Membership) -> str:
    return next(team for team in admin.teams if team in teams.admins)


def _joined(teams: Iterable[str | None]) -> str | None:
    return ",".join(sorted(filter(None, teams))) or None


def _forbidden(message: str) -> ChangeError:
    return ChangeError("forbidden", message)
