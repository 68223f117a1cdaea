"""The commands on spend limits."""

from collections.abc import Sequence

from .. import limits
from ..errors import ChangeError
from ..model import Dollars
from ..override import Select
from ..spend_limit import WARN_AT, Ask, Fraction, Period
from ..subjects import check_name
from ..value import Count
from .base import Command, Duration, Id, check_select


class SetSpendLimit(Command, frozen=True, kw_only=True):
    """Set a spend limit's terms. With no `select`, change only its dollars, perhaps for a time."""

    verb = "spend_limit"
    about = "spend_limit"

    select: Select | None = None
    dollars: Dollars
    per: Period | None = None
    zone: str | None = None
    each_loop: bool = False
    warn_at: Fraction = WARN_AT
    then_model: Id | None = None
    expires_in: Duration | None = None

    def _check(self) -> None:
        for field in ("dollars", "warn_at", "expires_in"):
            limits.check_finite(field, getattr(self, field))
        for field in ("zone", "then_model"):
            limits.check_text(field, getattr(self, field), limits.WORD)
        if self.select is None:
            if (
                self.per
                or self.zone
                or self.each_loop
                or self.then_model
                or self.warn_at != WARN_AT
            ):
                message = "say which loops it covers, or else give only its dollars"
                raise ChangeError("bad_request", message, field="select")
            return
        check_select(self.select)
        if self.expires_in is not None:
            message = "only dollars can change for a time, so give nothing else with expires_in"
            raise ChangeError("bad_request", message, field="expires_in")


class RemoveSpendLimit(Command, frozen=True, kw_only=True):
    """Take a spend limit away."""

    verb = "remove_spend_limit"
    about = "spend_limit"


class SpendGrant(Command, frozen=True, kw_only=True):
    """Ask for parts of spend limits, or give them back. Report all spend first."""

    verb = "spend_grant"
    has_preview = False

    lease_id: str
    serial: Count  # must rise with each command under this lease
    asks: Sequence[Ask]

    def _check(self) -> None:
        check_name(self.lease_id, "lease_id")
        limits.check_size("asks", len(self.asks), limits.REPORT, "items")
