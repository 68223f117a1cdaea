"""The wire contract: values, commands, queries, records, replies, errors and subjects.

What a subscriber needs to read records is named here.
"""

from .catalog import CatalogPublished
from .definition import Defined
from .loop import (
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
from .model import EFFORTS
from .override import FailoverSet, OverrideExpired, OverrideReverted, OverrideSet
from .record import Event, Record, UnreadableRecord, decode_record
from .spend_limit import SpendLimitRemoved, SpendLimitSet, SpendReached, SpendWarned

__all__ = [
    "EFFORTS",
    "CatalogPublished",
    "Defined",
    "Event",
    "FailoverSet",
    "InferenceChanged",
    "Interrupted",
    "LoopEvent",
    "ModeChanged",
    "OverrideApplied",
    "OverrideExpired",
    "OverrideRemoved",
    "OverrideReverted",
    "OverrideSet",
    "Record",
    "Redefined",
    "SpendLimitRemoved",
    "SpendLimitSet",
    "SpendReached",
    "SpendWarned",
    "Started",
    "Stopped",
    "Stopping",
    "UnreadableRecord",
    "decode_record",
]
