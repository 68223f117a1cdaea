"""The Python client. Start at `connect`."""

from ..events import (
    ChangeEffort,
    ChangeError,
    ChangeMode,
    ChangeModel,
    Definition,
    DefinitionError,
    Handle,
    LoopsteerError,
    Mode,
    Model,
    OutcomeUnknown,
    RuntimeCatalogError,
    RuntimeChoice,
    ToolLimits,
    Unavailable,
)
from .controller import Controller, NotAdopted
from .live_handle import LiveHandle
from .reading import Entry
from .steer import Steer, connect
from .tool_budget import ToolBudget, ToolLimitExceeded, ToolNotAllowed
from .turn import Turn, TurnInterrupted

__all__ = [
    "ChangeEffort",
    "ChangeError",
    "ChangeMode",
    "ChangeModel",
    "Controller",
    "Definition",
    "DefinitionError",
    "Entry",
    "Handle",
    "LiveHandle",
    "LoopsteerError",
    "Mode",
    "Model",
    "NotAdopted",
    "OutcomeUnknown",
    "RuntimeCatalogError",
    "RuntimeChoice",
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
