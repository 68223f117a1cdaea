"""Proves a journal whole: versions, hash chains and, against a checkpoint, every byte."""

import re
from hashlib import sha256
from typing import Any

from ..events.diversion import Diversion
from ..events.loop import Setting
from ..events.override import OverrideSet
from ..events.record import TURN_KINDS, Record, UnreadableRecord, decode_record, digest
from ..events.spend_limit import SpendLimitSet
from ..events.subjects import NAME
from ..events.value import now
from .checkpoint import Checkpoint, VerificationError, corrupt

_ID = re.compile(rb'"id":"([a-z]+\.[A-Za-z0-9_-]+)\.')
# The actions that begin an aggregate.
_FIRST = "started", "set", "defined", "published", "warned", "reached", "proposed", "declared"
_SAMPLE = 16  # hex digits of a hash


class Pins:
    """The records of the journal that turns name, each with the place of one such turn."""

    def __init__(self) -> None:
        self.loops: dict[tuple[str, int, str], str] = {}  # by loop, version and hash
        self.diversions: dict[Diversion, str] = {}


class Verifier:
    """Takes a journal's records in order. It holds one hash for each aggregate, and no records."""

    def __init__(
        self, checkpoint: Checkpoint | None = None, unit: str = "position", pins: Pins | None = None
    ) -> None:
        """`pins` are the records that turns name. Each is crossed off as it is found."""
        self._pins = pins or Pins()
        self._named = {diversion.record for diversion in self._pins.diversions}
        self._diverting: dict[tuple[str, str], Any] = {}  # the data of those, by id and hash
        self._detours: set[tuple[str, str | None]] = set()  # from a failover's model, to a loop's
        self.records = 0
        self.checkpoint = checkpoint
        self._unit = unit
        self._running = sha256()
        self._samples: list[str] = []
        self._is_checkpoints = False  # true once one of the checkpoint's samples has been seen
        self._last: dict[str, tuple[int, str | None, int]] = {}  # each one's version, hash, place

    @property
    def aggregates(self) -> int:
        return len(self._last)

    def add(self, place: int, stored: bytes, aggregate: str | None = None) -> Record[Any]:
        """`place` is a position or line number, and `aggregate` what the stream filed it under."""
        where = f"{self._unit} {place}"
        try:
            record = decode_record(stored)
        except UnreadableRecord as error:
            if aggregate is None and (named := _ID.search(stored[:300])):
                aggregate = named[1].decode()
            of = f" ({aggregate})" if aggregate else ""
            message = f"{where}{of} is cut off, or is no loopsteer record in UTF-8: {error}"
            raise corrupt(message, place, aggregate) from None
        if record.kind in TURN_KINDS:
            message = (
                f"{where} is a turn record; give the journal's export, and the turns' with --turns"
            )
            raise corrupt(message, place)
        aggregate = aggregate or record.aggregate
        version, previous, previous_place = self._last.get(aggregate, (0, None, 0))
        if why := break_in_chain(record, aggregate, version, previous):
            before = f" (version {version} is at {self._unit} {previous_place})" if version else ""
            raise corrupt(f"{where}, {aggregate}: {why}{before}", place, aggregate)
        self._last[aggregate] = record.version, (hashed := digest(stored)), place
        if record.kind == "loop":
            is_pinned = self._pins.loops.pop((record.subject, record.version, hashed), None)
            if is_pinned and isinstance(setting := record.data, Setting):
                self._detours.update((to, it.model_alias) for to, it in setting.detours.items())
        elif record.id in self._named:
            self._diverting[record.id, hashed] = record.data
        self._running.update(stored + b"\n")
        self.records += 1
        if self.records.bit_count() == 1:
            self._samples.append(hashed[:_SAMPLE])
        due = self.checkpoint
        if due and not self._is_checkpoints:
            self._is_checkpoints = hashed[:_SAMPLE] in due.samples
        if due and due.records == self.records and due.digest != self._running.hexdigest():
            raise self._mismatch(
                f"the {self.records:,} records up to {where} are not the ones in the checkpoint. "
                "Their chains hold, so an aggregate's last record was changed, or an aggregate was "
                "rewritten, reordered or removed; one digest cannot say which"
            )
        return record

    def finish(self) -> Checkpoint:
        """Checks that the checkpoint was reached, and returns one for all that was added."""
        if self.checkpoint and self.records < self.checkpoint.records:
            raise self._mismatch(
                f"there are {self.records:,} records, but the checkpoint covers "
                f"{self.checkpoint.records:,}: the end was cut, or records were removed"
            )
        for (loop, version, _), where in self._pins.loops.items():
            held = self._last.get(f"loop.{loop}", (0,))[0]
            why = (
                "with another hash than the journal's record has"
                if 0 < version <= held
                else "which the journal lacks. If that was exported before the turns, "
                "export it again"
            )
            raise corrupt(f"{where} pins version {version} of {loop}, {why}", None, f"loop.{loop}")
        for diversion, where in self._pins.diversions.items():
            if fault := self._fault_of(diversion):
                message = (
                    f"{where} was diverted to {diversion.model} by {diversion.record}, {fault}"
                )
                raise corrupt(message, None, f"{diversion.kind}.{diversion.name}")
        return Checkpoint(
            format="loopsteer.checkpoint.v1",
            records=self.records,
            digest=self._running.hexdigest(),
            taken_at=now(),
            samples=tuple(self._samples),
        )

    def _mismatch(self, if_tampered: str) -> VerificationError:
        """Tells a changed journal from one that the checkpoint was never taken of."""
        assert self.checkpoint
        if self._is_checkpoints:
            return corrupt(if_tampered)
        if not (self.checkpoint.samples and self.records):
            return corrupt(f"{if_tampered}. Or else the checkpoint is of another journal")
        message = (
            "the checkpoint is of another journal: this one has none of the records that it names. "
            "Use one that was taken here; if this one was, the journal has been replaced since"
        )
        return VerificationError("journal_replaced", message)

    def _fault_of(self, by: Diversion) -> str | None:
        if (data := self._diverting.get((by.record, by.record_hash))) is None:
            return "which the journal lacks, or holds with another hash"
        if by.kind != "override":
            names_it = isinstance(data, SpendLimitSet) and data.then_model == by.model
            return None if names_it else "which is no spend limit with that `then_model`"
        to = data.set.model if isinstance(data, OverrideSet) and data.evidence else None
        sends_there = to == by.model or (to, by.model) in self._detours
        return None if sends_there else "which is no failover to that model"


def break_in_chain(
    record: Record[Any], aggregate: str, version: int, digest: str | None
) -> str | None:
    """What is wrong with a record that comes after `version` of `aggregate`, if anything."""
    if record.version != version + 1:
        return f"it has version {record.version} where {version + 1} is due"
    if record.prev != digest:
        return f"its prev is not the hash of version {version}, so one of the two was altered"
    if record.id != f"{aggregate}.{record.version}" or record.aggregate != aggregate:
        return "its id, type and subject do not name this aggregate and version"
    if version == 0 and (record.kind in TURN_KINDS or not NAME.fullmatch(record.subject)):
        return "it names no loop, definition, catalog or override"
    if version == 0 and not (record.action in _FIRST or record.is_newer):
        return f"`{record.action}` cannot be the first record of a {record.kind}"
    return None
