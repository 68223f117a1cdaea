"""Teams, and the groups that an identity provider puts an actor in."""

from collections.abc import Mapping

from .value import Instant, Value

ALL_TEAMS = "all"  # the name of the one aggregate that holds them, so that no two changes race
GROUP = "group:"  # before a member that is a group of the identity provider
# The actor of `loopsteer auth`. NATS lets no other user publish under it, and no token maps to it.
AUTH = "loopsteer:auth"


class Team(Value, frozen=True, kw_only=True):
    members: tuple[str, ...] = ()  # actors and groups
    agents: tuple[str, ...] = ()  # may only start its loops, run turns, report and score
    definitions: tuple[str, ...] = ()  # names, in which * stands for any text
    approval: str | bool = False  # the selector of its guarded loops, or true for all of them
    admin: bool = False


class TeamsSet(Value, frozen=True, kw_only=True):
    teams: Mapping[str, Team]  # all of them


class GroupsSet(Value, frozen=True, kw_only=True):
    actor: str
    groups: tuple[str, ...]
    issued_at: Instant  # of the token that said so
    expires_at: Instant  # the groups end with that token


class TeamReport(Team, frozen=True, kw_only=True, omit_defaults=False):
    name: str
    owns: tuple[str, ...] = ()  # the definitions that its `definitions` match now
