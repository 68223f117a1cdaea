"""The Override aggregate: a mode, model or effort for many loops, until it ends."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Self

from eventsourcing.domain import CanMutateAggregate
from msgspec.structs import asdict, astuple, replace

from ..events.commands import BARRED_FOR, SetOverride
from ..events.errors import ChangeError, quoted
from ..events.model import EFFORTS
from ..events.override import (
    Evidence,
    FailoverSet,
    OverrideExpired,
    OverrideReverted,
    OverrideSet,
    Parts,
    Select,
    Terms,
)
from ..events.selector import as_labels
from ..events.value import fields_of, recast
from .active_override import ActiveOverride, RunningLoop, require_loops_kept
from .aggregate import Aggregate, event
from .fleet import Fleet
from .models import KNOWN_EFFORTS, is_endpoint


class Override(Aggregate):
    class Event(CanMutateAggregate[str]):
        def apply(self, override: "Override") -> None:
            override.terms = self  # type: ignore[assignment]

    Declared = event(OverrideSet, Event, creates=True)
    Redeclared = event(OverrideSet, Event)
    FailedOver = event(FailoverSet, Event, creates=True)
    FailedOverAgain = event(FailoverSet, Event)
    Reverted = event(OverrideReverted, Event)
    Expired = event(OverrideExpired, Event)

    def __init__(self) -> None:
        self.terms: Terms

    @classmethod
    def declare(cls, name: str, terms: Terms, now: datetime) -> Self:
        _check(terms, now)
        return cls._create(
            cls.FailedOver if terms.evidence else cls.Declared, id=name, **asdict(terms)
        )

    def redeclare(
        self, fleet: Fleet, terms: Terms, now: datetime, loops: Iterable[RunningLoop]
    ) -> None:
        """Replaces the terms, and makes this the newest override. Either counts as a change."""
        _check(terms, now)
        if self.id in fleet.overrides and not terms.evidence:
            new = ActiveOverride.named(self.id, terms)._replace(teams=fleet.teams)
            require_loops_kept(fleet.overrides[self.id], new, loops)
        in_place = terms.keeps_place or next(reversed(fleet.overrides), None) == self.id
        same = asdict(terms) == self._terms() | {"keeps_place": terms.keeps_place}
        if not (in_place and same and self.id in fleet.overrides):
            happened = self.FailedOverAgain if terms.evidence else self.Redeclared
            self.trigger_event(happened, **asdict(terms))

    def amend(self, fleet: Fleet, changes: Terms, actor: str, now: datetime) -> None:
        """Takes a percent and an expiry, where they are given, and leaves the rest as it is.

        For a failover, an expiry alone means `keep`.
        """
        if self.id not in fleet.overrides:
            raise not_active(self.id)
        old, percent = self.terms, changes.select.percent
        if old.evidence and percent is None and changes.expires_at:
            _require_future(changes, now)
            self.keep(changes.expires_at, actor)
            return
        but = () if old.evidence else old.select.but  # a trial ends with its failover
        terms = replace(
            Terms(**self._terms()),
            select=old.select if percent is None else replace(old.select, percent=percent, but=but),
            expires_at=changes.expires_at or old.expires_at,
            keeps_place=True,
            evidence=None,  # whoever changes a failover's share has made it their own override
            kept_until=None,
            kept_by=None,
        )
        self.redeclare(fleet, terms, now, ())

    def keep(self, until: datetime, actor: str) -> None:
        """Puts all of a failover's loops on the fallback, with no trial of a return until then."""
        kept = {
            "select": replace(self.terms.select, but=(), percent=None),
            "evidence": replace(self._require_failover(), step="held"),
            "kept_until": until,
            "kept_by": actor,
            "barred_until": None,
        }
        self.trigger_event(self.FailedOverAgain, **self._terms() | kept)

    def end(self, barred_until: datetime) -> None:
        """Ends a failover, and keeps the service from setting it again until then."""
        self._require_failover()
        ended = {"kept_until": None, "kept_by": None, "barred_until": barred_until}
        self.trigger_event(self.Reverted, **self._terms() | ended)

    def take_back(self, now: datetime) -> None:
        """A person's revert. For a failover, it means `end`."""
        if self.terms.evidence and isinstance(self.terms, OverrideSet):
            self.end(now + timedelta(seconds=BARRED_FOR))
        else:
            self.revert()

    def revert(self) -> None:
        if isinstance(self.terms, OverrideSet):
            self.trigger_event(self.Reverted, **self._terms())

    def expire(self, now: datetime) -> None:
        if isinstance(self.terms, OverrideSet) and is_due(self.terms, now):
            self.trigger_event(self.Expired, **self._terms())

    def _require_failover(self) -> Evidence:
        if self.terms.evidence is None:
            message = f"{self.id} is a person's override and no failover; use override or revert"
            raise ChangeError("bad_request", message, field="name")
        return self.terms.evidence

    def _terms(self) -> dict[str, Any]:
        return fields_of(self.terms, Terms)


def terms_of(command: SetOverride, now: datetime) -> Terms:
    select, lasts = command.select, command.expires_in
    if select.selector is not None and (labels := as_labels(select.selector, select.labels)):
        select = replace(select, labels=labels, selector=None)
    models = _each_once(command.when_model, "when_model")
    return recast(
        command,
        Terms,
        select=select,
        when_model=models[0] if models else None,
        or_models=models[1:],
        when_providers=_each_once(command.when_provider, "when_provider"),
        expires_at=now + timedelta(seconds=lasts) if lasts else command.expires_at,
    )


def confined(select: Select, teams: tuple[str, ...], old: Select | None) -> Select:
    """Limits a member's selection to the definitions that their teams own, now or later.

    An unchanged selection keeps its old teams, so an admin who applies a team's file widens
    nothing.
    """
    if select.teams and (not teams or {*select.teams} <= {*teams}):
        return select
    return old if old and replace(old, teams=()) == select else replace(select, teams=teams)


def is_amendment(terms: Terms) -> bool:
    """Whether the terms hold only a percent or an expiry."""
    select = Select(percent=terms.select.percent)
    only = Terms(select=select, set=Parts(), expires_at=terms.expires_at)
    return asdict(terms) == asdict(only) and only != Terms(select=Select(), set=Parts())


def not_active(name: str) -> ChangeError:
    message = f"there is no active override {name} to change; say which loops, and what to set"
    return ChangeError("unknown_override", message)


def _each_once(given: str | tuple[str, ...] | None, field: str) -> tuple[str, ...]:
    if given == ():
        raise ChangeError("bad_request", f"{field} lists nothing", field=field)
    return () if given is None else (given,) if isinstance(given, str) else (*dict.fromkeys(given),)


def is_due(terms: Terms, now: datetime) -> bool:
    return terms.expires_at is not None and terms.expires_at <= now


def _check(terms: Terms, now: datetime) -> None:
    select = terms.select
    if not (select.all or select.labels or select.selector or select.definition):
        message = "select needs labels, a selector or a definition; the whole fleet takes all"
        raise ChangeError("bad_request", message, field="select")
    if all(part is None for part in astuple(terms.set)):
        message = "set needs a mode, a model or an effort"
        raise ChangeError("bad_request", message, field="set", allowed=Parts.__struct_fields__)
    if select.revisions and not select.definition:
        message = "revisions need their definition"
        raise ChangeError("bad_request", message, field="select.revisions")
    conditions = {
        "when_model": terms.when_model,
        "when_provider": terms.when_providers or None,
        "when_base_url": terms.when_base_url,
    }
    for field, condition in conditions.items():
        if condition is not None and terms.set.model is None:
            message = (
                f"{field} limits only a model; a mode or an effort reaches every selected loop"
            )
            raise ChangeError("bad_request", message, field=field)
    if terms.when_base_url and not is_endpoint(terms.when_base_url):
        raise ChangeError("bad_request", "when_base_url is no base_url", field="when_base_url")
    if terms.interrupt and terms.handover:
        raise ChangeError("bad_request", "give interrupt or handover, not both", field="handover")
    if terms.set.effort is not None and terms.set.effort not in EFFORTS:
        message = f"{quoted(terms.set.effort)} is no effort; {KNOWN_EFFORTS}"
        raise ChangeError("invalid_effort", message, field="set.effort", allowed=EFFORTS)
    _require_future(terms, now)


def _require_future(terms: Terms, now: datetime) -> None:
    if is_due(terms, now):
        raise ChangeError("bad_request", "expires_at is in the past", field="expires_at")
