"""An override, from the record that sets it to the one that ends it, is one incident."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from ...events.override import OverrideSet, Terms
from ...events.record import Record, digest


class Incident(msgspec.Struct, frozen=True):
    key: str  # by which a pager knows it
    began: datetime
    version: int  # of the override's latest record
    announced: bool = False  # whether the receiver has been told of it


def incident_of(record: Record[Any], stored: bytes, known: Incident | None) -> Incident | None:
    """Returns a record's incident: `known`, or a new one if versions were missed since then."""
    if not isinstance(record.data, Terms):
        return None
    if known and record.version - known.version in (0, 1):
        return replace(known, version=record.version)
    return Incident(digest(stored)[:32], record.time, record.version)


def is_end(record: Record[Any]) -> bool:
    return isinstance(record.data, Terms) and not isinstance(record.data, OverrideSet)
