"""What every command has, and what several subjects share."""

from typing import Annotated, ClassVar

from msgspec import Meta

from .. import limits
from ..errors import ChangeError
from ..override import Select
from ..selector import requirements
from ..subjects import check_name
from ..value import Count, Instant, Value

Id = Annotated[str, Meta(min_length=1)]
PreviewText = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\.[0-9a-f]{16}\.[0-9]{1,12}$")]
# Commands give durations and not times, so that a resend is identical to the first.
Duration = Annotated[float, Meta(gt=0, le=limits.DURATION)]


class Command(Value, frozen=True, kw_only=True):
    verb: ClassVar[str]
    about: ClassVar[str] = "loop"  # or the definition, catalog or override that it names
    size_limit: ClassVar[int] = limits.REQUEST
    has_preview: ClassVar[bool] = True  # what agents tell of their turns has none

    command_id: Id | None = None
    reason: str | None = None
    if_version: Count | None = None
    # Refuse unless it would still do what this dry run showed.
    if_preview: PreviewText | None = None
    deadline: Instant | None = None
    dry_run: bool = False
    force: bool = False  # go on past a safety refusal, such as `override_lost`
    propose: bool = False  # store it with its dry run, for somebody else to approve
    emergency: bool = False  # apply it without the approval that it needs

    def __post_init__(self) -> None:
        limits.check_text("command_id", self.command_id, limits.WORD)
        limits.check_prose("reason", self.reason, limits.REASON)
        if self.if_preview and not self.has_preview:
            raise ChangeError("bad_request", "this command has no preview", field="if_preview")
        if self.emergency and self.propose:
            raise ChangeError("bad_request", "give propose or emergency, not both", field="propose")
        if self.emergency and not (self.reason or "").strip():
            raise ChangeError("bad_request", "an emergency needs a reason", field="reason")
        self._check()

    @property
    def takes_effect(self) -> bool:
        return not (self.dry_run or self.propose)

    def _check(self) -> None:
        pass


def check_select(select: Select) -> None:
    limits.check_finite("select.percent", select.percent)
    limits.check_labels(select.labels)
    requirements(select.selector)
    if select.definition is not None:
        check_name(select.definition, "select.definition")
