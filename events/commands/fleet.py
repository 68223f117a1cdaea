"""The commands on many loops: definitions, rollouts, catalogs, overrides and failovers."""

from collections.abc import Sequence

from .. import limits
from ..catalog import CatalogEntry
from ..definition import Definition
from ..errors import ChangeError
from ..override import Parts, Select
from ..rollout import Percent
from ..selector import requirements
from ..value import Instant, Positive, in_utc
from .base import Command, Duration, check_select

KEPT_FOR, BARRED_FOR = 8 * 3600.0, 15 * 60.0  # by default, after a person keeps or ends a failover


class Define(Command, frozen=True, kw_only=True):
    """Make a definition's next revision, unless it is the same as the latest."""

    verb = "define"
    about = "definition"
    size_limit = limits.DOCUMENT

    definition: Definition
    # With any of these, the service moves running loops to the new revision.
    percent: Percent | None = None
    selector: str | None = None
    redefine: bool = False  # every loop, even one that was given its revision explicitly
    again: bool = False  # ship it although a rollback took it back

    def _check(self) -> None:
        _check_share(self.percent, self.selector, self.redefine)


class SetRollout(Command, frozen=True, kw_only=True):
    """Move a definition's loops, or a share of them, to a revision; by default its rollout's."""

    verb = "rollout"
    about = "definition"

    revision: Positive | None = None
    percent: Percent | None = None
    selector: str | None = None
    redefine: bool = False
    again: bool = False  # ship it although a rollback took it back
    back: bool = False  # end the canary, and send its loops back

    def _check(self) -> None:
        _check_share(self.percent, self.selector, self.redefine)
        has_share = (self.revision, self.percent, self.selector) != (None, None, None)
        if self.back and (has_share or self.redefine or self.again):
            message = "back ends the canary, so it takes no revision, share, redefine or again"
            raise ChangeError("bad_request", message, field="back")


def _check_share(percent: float | None, selector: str | None, redefine: bool) -> None:
    limits.check_finite("percent", percent)
    requirements(selector)
    if redefine and (percent not in (None, 100) or selector is not None):
        message = "redefine moves every loop, so it takes no percent and no selector"
        raise ChangeError("bad_request", message, field="redefine")


class PublishCatalog(Command, frozen=True, kw_only=True):
    """Make a catalog's next revision, unless it is the same as the latest."""

    verb = "catalog"
    about = "catalog"
    size_limit = limits.DOCUMENT

    entries: Sequence[CatalogEntry]


class SetOverride(Command, frozen=True, kw_only=True):
    """Lay a mode, model or effort over many loops, or replace the terms of an active override.

    With nothing but a percent or an expiry, it changes only those.
    """

    verb = "override"
    about = "override"

    select: Select = Select()
    set: Parts = Parts()
    when_model: str | tuple[str, ...] | None = None
    when_provider: str | tuple[str, ...] | None = None
    when_base_url: str | None = None
    expires_at: Instant | None = None
    expires_in: Duration | None = None
    interrupt: bool = False
    handover: bool = False

    def _check(self) -> None:
        in_utc(self, "expires_at")
        if self.expires_at is not None and self.expires_in is not None:
            message = "give expires_at or expires_in, not both"
            raise ChangeError("bad_request", message, field="expires_in")
        limits.check_finite("expires_in", self.expires_in)
        check_select(self.select)


class Revert(Command, frozen=True, kw_only=True):
    """Take an override off every loop."""

    verb = "revert"
    about = "override"


class KeepFailover(Command, frozen=True, kw_only=True):
    """Keep a failover's loops on the fallback, and try no return for `expires_in` seconds."""

    verb = "keep_failover"
    about = "override"

    expires_in: Duration = KEPT_FOR

    def _check(self) -> None:
        limits.check_finite("expires_in", self.expires_in)


class EndFailover(Command, frozen=True, kw_only=True):
    """Send a failover's loops back, and do not set it again for `expires_in` seconds."""

    verb = "end_failover"
    about = "override"

    expires_in: Duration = BARRED_FOR

    def _check(self) -> None:
        limits.check_finite("expires_in", self.expires_in)
