"""Proves turn records whole against a checkpoint, and notes the journal records that they pin."""

from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from ..events.record import TURN_KINDS, Record, UnreadableRecord, decode_record, digest
from ..events.subjects import NAME
from ..events.turn import TurnStarted, TurnState
from ..events.value import now
from .checkpoint import Segment, TurnsCheckpoint, corrupt
from .verification import Pins

MOST_SEGMENTS = 1024
_FIRST = 16  # hex digits of a segment's first hash


class Segmenter:
    """Hashes a run of records. `cut` returns that run as a segment, and begins the next."""

    def __init__(self) -> None:
        self.records = 0  # in the segment under way
        self._hash = sha256()

    def add(self, stored: bytes, time: datetime) -> None:
        if not self.records:
            self._first, self._first_at = digest(stored)[:_FIRST], time
        self._hash.update(stored + b"\n")
        self.records, self._last_at = self.records + 1, time

    def cut(self) -> Segment:
        segment = Segment(
            records=self.records,
            digest=self._hash.hexdigest(),
            first=self._first,
            first_at=self._first_at,
            last_at=self._last_at,
        )
        self.records, self._hash = 0, sha256()
        return segment


class TurnVerifier:
    """Takes turn records in order. Give its `pins` to the journal's Verifier afterwards."""

    def __init__(
        self,
        checkpoint: TurnsCheckpoint | None = None,
        unit: str = "position",
        expecting: int | None = None,
    ) -> None:
        """To make a checkpoint, say how many places it is `expecting` the records to span."""
        self.checkpoint = checkpoint
        self.pins = Pins()
        self.diverted = 0  # turns
        self.records = 0
        self.proved = 0  # by the checkpoint
        self.expired = 0  # of the checkpoint's, which had passed their retention
        self.unpinned: set[tuple[str, str]] = set()  # turns that began offline, with no version
        self.segments: list[Segment] = []
        self._unit = unit
        self._size = None if expecting is None else expecting // MOST_SEGMENTS + 1
        self._segmenter = Segmenter()
        self._cut_at = 0  # the place at which the next segment begins
        self._due = [*reversed(checkpoint.segments)] if checkpoint else []
        self._firsts = {segment.first for segment in self._due}
        self._in_step = False  # true once a record has begun one of the checkpoint's segments
        self._before = 0  # how many records came before that one

    def add(self, place: int, stored: bytes) -> Record[Any]:
        where = f"{self._unit} {place} of the turns"
        record = _decoded(stored, where, place)
        self.records += 1
        if isinstance(turn := record.data, TurnState):
            if by := turn.diverted_by:
                if turn.fallback != by.model:
                    raise corrupt(f"{where} ran on another model than it was diverted to", place)
                self.pins.diversions.setdefault(by, f"turn {turn.turn}, at {where},")
                self.diverted += isinstance(turn, TurnStarted)
            if turn.version:
                pin = record.subject, turn.version, turn.record_hash
                self.pins.loops.setdefault(pin, f"turn {turn.turn}, at {where},")
            else:
                self.unpinned.add((record.subject, turn.turn))
        if self.checkpoint:
            self._compare(self.checkpoint, record.time, stored, where, place)
        elif self._size:
            if place >= self._cut_at:
                self.segments += [self._segmenter.cut()] if self._segmenter.records else []
                self._cut_at = place + self._size
            self._segmenter.add(stored, record.time)
        return record

    def finish(self) -> None:
        if self.checkpoint is None:
            self.segments += [self._segmenter.cut()] if self._segmenter.records else []
        elif not self._in_step:
            self._pass_over(self.checkpoint, None, "the end")
        elif self._due:
            missing = sum(segment.records for segment in self._due) - self._segmenter.records
            raise corrupt(
                f"the turns lack {missing:,} of the checkpoint's records: their end was cut, or "
                "records were removed"
            )

    def _compare(
        self, checkpoint: TurnsCheckpoint, time: datetime, stored: bytes, where: str, place: int
    ) -> None:
        if not self._in_step:
            first = digest(stored)[:_FIRST]
            if first not in self._firsts and self._due and time <= self._due[0].last_at:
                self._before += 1
                return
            self._pass_over(checkpoint, first, where)
        if not self._due:
            if time < checkpoint.as_of:
                raise corrupt(
                    f"{where} is dated before the checkpoint, which lacks it: it was added. Only "
                    "a write that an outage of NATS held up can look the same",
                    place,
                )
            return
        self._segmenter.add(stored, time)
        if self._segmenter.records == self._due[-1].records:
            if (segment := self._due.pop()) != self._segmenter.cut():
                among = f"one of the {segment.records:,} up to " * (segment.records > 1)
                message = (
                    f"{among}{where} is not the checkpoint's: a turn was edited, added or removed"
                )
                raise corrupt(message, place)
            self.proved += segment.records

    def _pass_over(self, checkpoint: TurnsCheckpoint, first: str | None, where: str) -> None:
        """Skips the segments before `first`, and raises unless retention explains their loss."""
        self._in_step, passed = True, []
        while self._due and self._due[-1].first != first:
            passed.append(self._due.pop())
        if not (passed or self._before):
            return
        if passed and checkpoint.retention and self._before < passed[-1].records:
            last_gone = passed[-1].first_at if self._before else passed[-1].last_at
            if last_gone <= now() - timedelta(seconds=checkpoint.retention):
                self.expired = sum(segment.records for segment in passed) - self._before
                return
        raise corrupt(
            f"the turn records before {where} are not the checkpoint's, and no retention explains "
            "that: a turn was edited, added or removed"
        )


def _decoded(stored: bytes, where: str, place: int) -> Record[Any]:
    try:
        record = decode_record(stored)
    except UnreadableRecord as error:
        raise corrupt(
            f"{where} is cut off, or is no loopsteer record in UTF-8: {error}", place
        ) from None
    if record.kind not in TURN_KINDS and not record.is_newer:
        raise corrupt(f"{where} is the journal's; `export --turns` writes the turns", place)
    if not NAME.fullmatch(record.subject):
        raise corrupt(f"{where} names no loop or lease", place)
    return record
