"""The Python client. Start at `connect`."""

from ..events.catalog import RuntimeChoice
from ..events.commands import ChangeEffort, ChangeMode, ChangeModel
from ..events.definition import Definition, Mode, ToolLimits
from ..events.errors import (
    ChangeError,
    DefinitionError,
    LoopsteerError,
    OutcomeUnknown,
    RuntimeCatalogError,
    SpendLimitExceeded,
    Unavailable,
)
from ..events.loop import Handle
from ..events.model import Model
from ..events.turn import Failure
from .adoption import NotAdopted
from .connecting import connect
from .controller import Controller
from .live_handle import LiveHandle
from .records.reading import Entry
from .steer import Steer
from .turns.budget import ToolBudget, ToolLimitExceeded, ToolNotAllowed
from .turns.request import Request
from .turns.run import Run
from .turns.turn import Turn, TurnInterrupted

__all__ = [
    "ChangeEffort",
    "ChangeError",
    "ChangeMode",
    "ChangeModel",
    "Controller",
    "Definition",
    "DefinitionError",
    "Entry",
    "Failure",
    "Handle",
    "LiveHandle",
    "LoopsteerError",
    "Mode",
    "Model",
    "NotAdopted",
    "OutcomeUnknown",
    "Request",
    "Run",
    "RuntimeCatalogError",
    "RuntimeChoice",
    "SpendLimitExceeded",
    "Steer",
    "ToolBudget",
    "ToolLimitExceeded",
    "ToolLimits",
    "ToolNotAllowed",
    "Turn",
    "TurnInterrupted",
    "Unavailable",
    "connect",
]
