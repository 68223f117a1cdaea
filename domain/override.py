"""The Override aggregate: a named layer over many loops, until it is reverted or expires."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple, Self

from msgspec.structs import asdict, astuple

from ..events.errors import ChangeError, quoted
from ..events.model import EFFORTS
from ..events.override import (
    Layer,
    OverrideEvent,
    OverrideExpired,
    OverrideReverted,
    OverrideSet,
    Parts,
    Terms,
)
from ..events.record import Record
from .aggregate import Journalled
from .models import KNOWN_EFFORTS


class Override(Journalled):
    @classmethod
    def declare(cls, name: str, terms: OverrideSet, now: datetime) -> Self:
        _check(terms, now)
        return cls._begin(name, terms)

    def redeclare(self, terms: OverrideSet, now: datetime, *, newest: bool) -> None:
        """Replaces the terms and makes it the newest, so the same terms can be a change too."""
        _check(terms, now)
        if not (newest and terms == self.latest):
            self._record(terms)

    def revert(self) -> None:
        if isinstance(self.latest, OverrideSet):
            self._record(OverrideReverted(**asdict(self.latest)))

    def expire(self, now: datetime) -> None:
        if isinstance(self.latest, OverrideSet) and is_due(self.latest, now):
            self._record(OverrideExpired(**asdict(self.latest)))

    def _fold(self, event: OverrideEvent) -> None:
        self.latest: OverrideEvent = event


class ActiveOverride(NamedTuple):
    terms: Terms
    layer: Layer

    @classmethod
    def of(cls, record: Record[Any]) -> Self:
        terms: Terms = record.data
        layer = Layer(
            name=record.subject,
            set=terms.set,
            when_model=terms.when_model,
            author=record.actor,
            reason=record.reason,
        )
        return cls(terms, layer)

    def selects(self, loop: str, definition: str, labels: Mapping[str, str]) -> bool:
        select = self.terms.select
        if (
            select.definition not in (None, definition)
            or not select.labels.items() <= labels.items()
        ):
            return False
        return select.percent is None or _share(self.layer.name, loop) < select.percent


def is_due(terms: Terms, now: datetime) -> bool:
    return terms.expires_at is not None and terms.expires_at <= now


def _share(override: str, loop: str) -> float:
    """Where a loop stands in an override's rollout, from 0 up to 100. It never moves."""
    return int.from_bytes(sha256(f"{override}/{loop}".encode()).digest()[:4]) / 2**32 * 100


def _check(terms: Terms, now: datetime) -> None:
    if not (terms.select.all or terms.select.labels or terms.select.definition):
        message = "select needs labels or a definition; the whole fleet takes all"
        raise ChangeError("bad_request", message, field="select")
    if all(part is None for part in astuple(terms.set)):
        message = "set needs a mode, a model or an effort"
        raise ChangeError("bad_request", message, field="set", allowed=Parts.__struct_fields__)
    if terms.set.effort is not None and terms.set.effort not in EFFORTS:
        message = f"{quoted(terms.set.effort)} is no effort; {KNOWN_EFFORTS}"
        raise ChangeError("invalid_effort", message, field="set.effort", allowed=EFFORTS)
    if is_due(terms, now):
        raise ChangeError("bad_request", "expires_at is in the past", field="expires_at")
