"""The wire contract: values, commands, queries, records, replies, errors and subjects."""

from .catalog import CatalogEntry, CatalogPublished, ModelOption, Runtime, RuntimeChoice
from .commands import ChangeEffort, ChangeItem, ChangeMode, ChangeModel
from .definition import BoundDefinition, BoundMode, Defined, Definition, Mode, ToolLimits
from .errors import (
    ChangeError,
    DefinitionError,
    LoopsteerError,
    OutcomeUnknown,
    RuntimeCatalogError,
    Unavailable,
)
from .loop import (
    Handle,
    InferenceChanged,
    Interrupted,
    LoopEvent,
    ModeChanged,
    OverrideApplied,
    OverrideRemoved,
    Redefined,
    Started,
    Stopped,
    Stopping,
)
from .model import EFFORTS, Caps, Limits, Model, Sampling, Transport
from .override import OverrideExpired, OverrideReverted, OverrideSet
from .record import Event, Record, UnreadableRecord, decode_record

__all__ = [
    "EFFORTS",
    "BoundDefinition",
    "BoundMode",
    "Caps",
    "CatalogEntry",
    "CatalogPublished",
    "ChangeEffort",
    "ChangeError",
    "ChangeItem",
    "ChangeMode",
    "ChangeModel",
    "Defined",
    "Definition",
    "DefinitionError",
    "Event",
    "Handle",
    "InferenceChanged",
    "Interrupted",
    "Limits",
    "LoopEvent",
    "LoopsteerError",
    "Mode",
    "ModeChanged",
    "Model",
    "ModelOption",
    "OutcomeUnknown",
    "OverrideApplied",
    "OverrideExpired",
    "OverrideRemoved",
    "OverrideReverted",
    "OverrideSet",
    "Record",
    "Redefined",
    "Runtime",
    "RuntimeCatalogError",
    "RuntimeChoice",
    "Sampling",
    "Started",
    "Stopped",
    "Stopping",
    "ToolLimits",
    "Transport",
    "Unavailable",
    "UnreadableRecord",
    "decode_record",
]
