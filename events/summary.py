"""How many loops are on each setting."""

from .loop import Revision, Status
from .value import Value


class Group(Value, frozen=True, kw_only=True, omit_defaults=False):
    definition: Revision
    mode: str
    model: str | None  # its alias, or else its name; None when the harness manages it
    status: Status
    loops: int  # that are wanted on this setting
    turns: int  # that are open on it
