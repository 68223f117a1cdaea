"""A checkpoint: what to keep elsewhere, so as to prove later that no record has changed."""

from typing import Annotated, Literal

from msgspec import Meta

from ..events.errors import LoopsteerError
from ..events.value import Count, Instant, Positive, Value

Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class Segment(Value, frozen=True, kw_only=True):
    """A run of turn records with a digest of its own, since retention removes earlier runs."""

    records: Positive
    digest: Digest  # of its records, each followed by a line feed
    first: str  # the first hex digits of its first record's hash
    first_at: Instant
    last_at: Instant


class TurnsCheckpoint(Value, frozen=True, kw_only=True):
    segments: tuple[Segment, ...]
    as_of: Instant  # the segments cover every record from before this time
    retention: float | None = None  # seconds

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)


class Checkpoint(Value, frozen=True, kw_only=True):
    """`digest` is the SHA-256 of the first `records` records, each followed by a line feed."""

    format: Literal["loopsteer.checkpoint.v1"]
    records: Count
    digest: Digest
    taken_at: Instant
    turns: TurnsCheckpoint | None = None
    # How the hashes of records 1, 2, 4, 8 and so on begin. Another journal has none of them.
    samples: tuple[str, ...] = ()


class VerificationError(LoopsteerError):
    """`position` is the place of the first fault, and `field` its aggregate, if known."""


def corrupt(
    message: str, place: int | None = None, aggregate: str | None = None
) -> VerificationError:
    return VerificationError("journal_corrupt", message, position=place, field=aggregate)
