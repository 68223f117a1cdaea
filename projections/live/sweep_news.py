"""What has happened that may give the sweep work, or change how far it has come."""

from typing import Any

from ...domain.sweep import rollout_name
from ...events.loop import OverrideApplied, OverrideRemoved, Redefined
from ...events.override import OverrideSet
from ...events.record import Record
from ...events.rollout import DefinedWithRollout

_SWEEP_EVENTS = {OverrideApplied, OverrideRemoved, Redefined}


class SweepNews:
    def __init__(self) -> None:
        self.causes: list[str] = []  # the name of the override or rollout, for each of its records
        self.records = 0  # how many loop records a sweep may have written
        self.changed = set[str]()  # loops with a record or a turn since progress was last counted
        self._carried: set[str] = set()  # the overrides that loops carry, which no failover is

    def add(self, record: Record[Any]) -> None:
        if (kind := record.kind) == "loop":
            self.records += type(record.data) in _SWEEP_EVENTS
        elif type(record.data) is OverrideSet:
            self._carried.add(record.subject)
            self.causes.append(record.subject)
        elif kind == "override" and record.subject in self._carried:
            self._carried.remove(record.subject)
            self.causes.append(record.subject)
        elif kind == "rollout" or isinstance(record.data, DefinedWithRollout):
            self.causes.append(rollout_name(record.subject))
