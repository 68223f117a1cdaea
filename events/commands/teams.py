"""The commands on teams, their members and their proposals."""

from collections.abc import Mapping

from .. import limits
from ..subjects import check_actor
from ..team import Team
from ..value import Instant, in_utc
from .base import Command


class SetTeams(Command, frozen=True, kw_only=True):
    """Declare some teams, and remove those that are null. The others stay. Its name is `all`."""

    verb = "set_teams"
    about = "team"
    size_limit = limits.DOCUMENT

    teams: Mapping[str, Team | None]


class Approve(Command, frozen=True, kw_only=True):
    """Apply somebody else's proposal, in both names."""

    verb = "approve"
    about = "proposal"


class Reject(Command, frozen=True, kw_only=True):
    """Close a proposal without applying it."""

    verb = "reject"
    about = "proposal"


class SignOn(Command, frozen=True, kw_only=True):
    """Tell of the groups in an actor's token. Only `loopsteer auth` may."""

    verb = "sign_on"
    about = "actor"

    actor: str
    groups: tuple[str, ...]
    issued_at: Instant
    expires_at: Instant

    def _check(self) -> None:
        check_actor(self.actor)
        in_utc(self, "issued_at")
        in_utc(self, "expires_at")
