"""The teams as they stand: who is in which, and which one owns a definition."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from ..events.team import GROUP, Team

_REMEMBERED = 16_384


class Membership(NamedTuple):
    """An actor's groups, and its roles in the teams."""

    actor: str
    groups: tuple[str, ...]
    teams: tuple[str, ...]  # that it is a member of
    agent_of: tuple[str, ...]
    admin: bool


class Teams:
    """The teams at one moment. It is immutable, so its answers are cached."""

    def __init__(self, by_name: Mapping[str, Team]) -> None:
        self.by_name = by_name
        self.admins = tuple(name for name, team in by_name.items() if team.admin)
        self._members = _index((name, team.members) for name, team in by_name.items())
        self._agents = _index((name, team.agents) for name, team in by_name.items())
        self.rights: dict[object, Any] = {}  # a cache for `right_to`
        self.owner = lru_cache(_REMEMBERED)(self._owner)
        self.membership = lru_cache(_REMEMBERED)(self._membership)

    def covers(self, confined_to: Collection[str], definition: str) -> bool:
        """Whether a definition belongs to one of these teams. No teams means no restriction."""
        return not confined_to or self.owner(definition) in confined_to

    def _owner(self, definition: str) -> str | None:
        for name, team in self.by_name.items():
            if any(fnmatchcase(definition, pattern) for pattern in team.definitions):
                return name
        return None

    def _membership(self, actor: str, groups: tuple[str, ...]) -> Membership:
        names = [actor, *(GROUP + group for group in groups)]
        teams, agent_of = (
            tuple(sorted({team for name in names for team in index.get(name, ())}))
            for index in (self._members, self._agents)
        )
        admin = any(team in self.admins for team in teams)
        return Membership(actor=actor, groups=groups, teams=teams, agent_of=agent_of, admin=admin)


def _index(lists: Iterable[tuple[str, Iterable[str]]]) -> dict[str, list[str]]:
    """Returns the teams of each actor and group."""
    found = defaultdict(list)
    for team, names in lists:
        for name in names:
            found[name].append(team)
            if "@" in name and not name.startswith(GROUP):  # a token's address is in lower case
                found[name.lower()].append(team)
    return found


NO_TEAMS = Teams({})
