"""What teams must be like, each by itself and all together."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from ..events import limits
from ..events.errors import ChangeError, at_place, quoted
from ..events.selector import can_all_be_met, requirements
from ..events.subjects import check_actor, check_name
from ..events.team import GROUP, Team, TeamsSet
from .teams import Teams

_PATTERN = re.compile(r"[A-Za-z0-9_*-]{1,128}")


def changed_teams(
    old: Teams, changes: Mapping[str, Team | None], actor: str, groups: tuple[str, ...]
) -> TeamsSet:
    """Returns all the teams after a change, in which None removes one."""
    given = {name: team for name, team in changes.items() if team is not None}
    if unknown := changes.keys() - given.keys() - old.by_name.keys():
        raise ChangeError("unknown_team", f"there is no team {quoted(min(unknown))}", field="teams")
    teams = {name: team for name, team in old.by_name.items() if name not in changes} | given
    check_teams({n: team for n, team in given.items() if team != old.by_name.get(n)}, teams)
    if not any(team.admin and team.members for team in teams.values()):
        raise _invalid("nobody would be an admin; some team needs admin = true, and a member")
    if not old.by_name and not Teams(teams).membership(actor, groups).admin:
        raise _invalid(
            f"the first teams must make their author an admin, so that {actor} is not locked out; "
            f"add {quoted(actor)} to the members of a team with admin = true"
        )
    return TeamsSet(teams=dict(sorted(teams.items())))


def check_teams(new: Mapping[str, Team], among: Mapping[str, Team]) -> None:
    """Checks each new team, and that none could own a definition that another team owns."""
    for name, team in new.items():
        with at_place(f"teams.{check_name(name, 'team')}"):
            _check_team(team)
    patterns = [(name, pattern) for name, team in among.items() for pattern in team.definitions]
    for name, ours in ((name, pattern) for name, pattern in patterns if name in new):
        for other, theirs in patterns:
            if other != name and _overlap(ours, theirs):
                raise _invalid(
                    f"{name} and {other} could both own one definition, since a name can match "
                    f"both {ours} and {theirs}; narrow one of them"
                )


def _check_team(team: Team) -> None:
    for name in (*team.members, *team.agents):
        group = name.removeprefix(GROUP)
        if group == name:
            check_actor(name)
        elif not group or group != group.strip() or not group.isprintable():
            raise _invalid(f"{quoted(name)} is no group; write it as in {GROUP}support-oncall")
        limits.check_text("group", group, limits.GROUP)
    for pattern in team.definitions:
        if not _PATTERN.fullmatch(pattern):
            raise _invalid(f"{quoted(pattern)} is no definition's name, nor one with * in it")
    if isinstance(team.approval, str):
        if team.approval.strip().lower() in ("true", "false", "yes", "no", "all"):
            raise _invalid("approval is a selector such as env=prod, or true with no quotes")
        if not can_all_be_met(requirements(team.approval)):
            raise _invalid(
                f"no loop can match {quoted(team.approval)}, since a comma means `and`; "
                "for either value, write env in (prod,staging)"
            )


def _overlap(one: str, other: str) -> bool:
    """Whether some name matches both. If each has a *, then only their ends can disagree."""
    if "*" not in one or "*" not in other:
        return fnmatchcase(other, one) if "*" in one else fnmatchcase(one, other)
    (head, *_, tail), (other_head, *_, other_tail) = one.split("*"), other.split("*")
    heads_agree = head.startswith(other_head) or other_head.startswith(head)
    return heads_agree and (tail.endswith(other_tail) or other_tail.endswith(tail))


def _invalid(message: str) -> ChangeError:
    return ChangeError("invalid_teams", message, field="teams")
