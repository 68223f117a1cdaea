"""Proves a journal whole: versions, hash chains and, against a checkpoint, every byte."""

import re
from hashlib import sha256
from typing import Annotated, Any, Literal

from msgspec import Meta

from ..events.errors import LoopsteerError
from ..events.record import Record, UnreadableRecord, decode_record, digest
from ..events.value import Count, Instant, Value, now
from .chain import break_in_chain

_ID = re.compile(rb'"id":"([a-z]+\.[A-Za-z0-9_-]+)\.')


class Checkpoint(Value, frozen=True, kw_only=True):
    """`digest` is the SHA-256 of the first `records` records, each followed by a line feed."""

    format: Literal["loopsteer.checkpoint.v1"]
    records: Count
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    taken_at: Instant


class VerificationError(LoopsteerError):
    """`position` is the place of the first fault, and `field` its aggregate, if known."""


def _corrupt(
    message: str, place: int | None = None, aggregate: str | None = None
) -> VerificationError:
    return VerificationError("journal_corrupt", message, position=place, field=aggregate)


class Verifier:
    """Takes a journal's records in order. It holds one hash for each aggregate, and no records."""

    def __init__(self, checkpoint: Checkpoint | None = None, unit: str = "position") -> None:
        self.records = 0
        self.checkpoint = checkpoint
        self._unit = unit
        self._running = sha256()
        self._last: dict[str, tuple[int, str | None, int]] = {}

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
            raise _corrupt(message, place, aggregate) from None
        if record.kind == "turn":
            message = (
                f"{where} is a turn record; those have no chain, and are not part of the journal"
            )
            raise _corrupt(message, place)
        aggregate = aggregate or record.aggregate
        version, previous, previous_place = self._last.get(aggregate, (0, None, 0))
        if why := break_in_chain(record, aggregate, version, previous):
            before = f" (version {version} is at {self._unit} {previous_place})" if version else ""
            raise _corrupt(f"{where}, {aggregate}: {why}{before}", place, aggregate)
        self._last[aggregate] = record.version, digest(stored), place
        self._running.update(stored + b"\n")
        self.records += 1
        checkpoint = self.checkpoint
        if checkpoint and checkpoint.records == self.records:
            self._compare(checkpoint, where)
        return record

    def finish(self) -> Checkpoint:
        """Checks that the checkpoint was reached, and returns one for all that was added."""
        if self.checkpoint and self.records < self.checkpoint.records:
            raise _corrupt(
                f"there are {self.records:,} records, but the checkpoint covers "
                f"{self.checkpoint.records:,}: the end was cut, or records were removed"
            )
        return Checkpoint(
            format="loopsteer.checkpoint.v1",
            records=self.records,
            digest=self._running.hexdigest(),
            taken_at=now(),
        )

    def _compare(self, checkpoint: Checkpoint, where: str) -> None:
        if checkpoint.digest != self._running.hexdigest():
            raise _corrupt(
                f"the {self.records:,} records up to {where} are not the ones in the "
                "checkpoint. Their "
                "chains hold, so an aggregate's last record was changed, or an aggregate was "
                "rewritten, reordered or removed; one digest cannot say which"
            )
