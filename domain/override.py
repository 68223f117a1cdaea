"""The Override aggregate: a named layer over many loops, until it is reverted or expires."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any, NamedTuple, Self

from msgspec.structs import asdict, astuple, replace

from ..events.commands import SetOverride
from ..events.errors import ChangeError, quoted
from ..events.model import EFFORTS
from ..events.override import (
    Layer,
    OverrideEvent,
    OverrideExpired,
    OverrideReverted,
    OverrideSet,
    OverrideSetV2,
    Parts,
    Terms,
)
from ..events.record import Record
from ..events.selector import as_labels, matches
from .aggregate import Journalled
from .layering import refusal_of
from .menu import Menu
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
        return cls.named(record.subject, record.data, record.actor, record.reason)

    @classmethod
    def named(cls, name: str, terms: Terms, author: str = "", reason: str | None = None) -> Self:
        layer = Layer(
            name=name,
            set=terms.set,
            when_model=terms.when_model,
            or_models=terms.or_models,
            author=author,
            reason=reason,
        )
        return cls(terms, layer)

    def selects(self, loop: str, definition: str, labels: Mapping[str, str]) -> bool:
        percent = self.terms.select.percent
        return self.is_about(definition, labels) and (
            percent is None or _share(self.layer.name, loop) < percent
        )

    def is_about(self, definition: str, labels: Mapping[str, str]) -> bool:
        """Whether it would select such a loop at 100 percent."""
        select = self.terms.select
        return select.definition in (None, definition) and matches(
            labels, select.labels, select.selector
        )


def terms_of(command: SetOverride, now: datetime) -> OverrideSet:
    """In the oldest form that can hold them, so that older readers can keep up."""
    select, when = command.select, command.when_model
    if select.selector is not None and (labels := as_labels(select.selector, select.labels)):
        select = replace(select, labels=labels, selector=None)
    if when == ():
        raise ChangeError("bad_request", "when_model lists no alias", field="when_model")
    first, *others = dict.fromkeys(when if isinstance(when, tuple) else [when])
    lasts = command.expires_in
    return (OverrideSetV2 if select.selector or others else OverrideSet)(
        select=select,
        set=command.set,
        when_model=first,
        or_models=tuple(alias for alias in others if alias is not None),
        expires_at=now + timedelta(seconds=lasts) if lasts else command.expires_at,
        interrupt=command.interrupt,
    )


def require_loops_kept(
    old: ActiveOverride, new: ActiveOverride, loops: Iterable[tuple[str, Mapping[str, str], Menu]]
) -> None:
    """A slip in new terms must not put loops back on what the old ones took them off.

    `loops` are the running ones, each with its labels. Selecting fewer of them is no slip.
    """
    if new.layer.effect == old.layer.effect and replace(new.terms.select, percent=None) == replace(
        old.terms.select, percent=None
    ):
        return
    in_force, any_can, why = False, False, "they select no running loop"
    for loop, labels, menu in loops:
        name = menu.definition.name
        carries = old.selects(loop, name, labels) and not refusal_of(menu, old.layer)
        in_force = in_force or carries
        if new.is_about(name, labels):
            refusal = refusal_of(menu, new.layer)
            if refusal and carries and new.selects(loop, name, labels):
                raise _lost(old, f"{loop} could not take them: {refusal}", refusal.kind)
            any_can, why = any_can or not refusal, str(refusal)
    if in_force and not any_can:
        raise _lost(old, why)


def _lost(old: ActiveOverride, why: str, cause: str | None = None) -> ChangeError:
    message = (
        f"loops would lose the override {old.layer.name} by its new terms, since {why}. "
        "It keeps its old terms; mend the new ones, or use force"
    )
    return ChangeError("override_lost", message, cause=cause)


def is_due(terms: Terms, now: datetime) -> bool:
    return terms.expires_at is not None and terms.expires_at <= now


def _share(override: str, loop: str) -> float:
    """Where a loop stands in an override's rollout, from 0 up to 100. It never moves."""
    return int.from_bytes(sha256(f"{override}/{loop}".encode()).digest()[:4]) / 2**32 * 100


def _check(terms: Terms, now: datetime) -> None:
    if not (
        terms.select.all or terms.select.labels or terms.select.selector or terms.select.definition
    ):
        message = "select needs labels, a selector or a definition; the whole fleet takes all"
        raise ChangeError("bad_request", message, field="select")
    if all(part is None for part in astuple(terms.set)):
        message = "set needs a mode, a model or an effort"
        raise ChangeError("bad_request", message, field="set", allowed=Parts.__struct_fields__)
    if terms.when_model is not None and terms.set.model is None:
        message = "when_model limits only a model; a mode or an effort reaches every selected loop"
        raise ChangeError("bad_request", message, field="when_model")
    if terms.set.effort is not None and terms.set.effort not in EFFORTS:
        message = f"{quoted(terms.set.effort)} is no effort; {KNOWN_EFFORTS}"
        raise ChangeError("invalid_effort", message, field="set.effort", allowed=EFFORTS)
    if is_due(terms, now):
        raise ChangeError("bad_request", "expires_at is in the past", field="expires_at")
