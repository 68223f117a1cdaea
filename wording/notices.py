"""Words a record in a few lines, for chat or a pager."""

import math
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from ..events.errors import counted
from ..events.override import FAILOVER, OverrideSet, Terms
from ..events.proposal import EmergencyDeclared, Intent
from ..events.record import Record
from ..events.rollout import DefinedWithRollout, RolloutSet, RolloutTakenBack, Share
from ..events.spend_limit import SpendLimitRemoved, SpendLimitSet, SpendMark, SpendReached
from . import spend_limits
from .overrides import summary
from .revisions import share_text
from .teams import backing
from .values import plain, safe, sides, when

Tone = Literal["info", "success", "warning", "failure"]


class Notice(NamedTuple):
    title: str
    body: str
    tone: Tone


def notice_of(record: Record[Any], began: datetime | None) -> Notice:
    """`began` is when the incident began, if the record is part of one."""
    title, body, tone = _what_happened(record, began)
    lines = [body, record.reason, f"By {record.actor}{backing(record)} at {when(record.time)}"]
    return Notice(safe(title), "\n".join(safe(line) for line in lines if line), tone)


def topic_of(record: Record[Any]) -> str:
    """Returns a record's kind as a person would name it, which may be `failover` or `rollout`."""
    if isinstance(record.data, Terms) and (record.actor == FAILOVER or record.data.evidence):
        return "failover"
    return "rollout" if isinstance(record.data, DefinedWithRollout) else record.kind


def is_by_a_person(record: Record[Any]) -> bool:
    return record.actor != FAILOVER and record.action != "expired"


def _what_happened(record: Record[Any], began: datetime | None) -> Notice:
    name, event = record.subject, record.data
    match event:
        case Terms() if topic_of(record) == "failover":
            return _failover(record, began)
        case OverrideSet():
            return Notice(f"Override {name} set", plain(summary(event)), "warning")
        case Terms():
            return Notice(f"Override {name} {record.action}", plain(summary(event)), "info")
        case DefinedWithRollout():
            return _rollout(name, record.version, event.rollout)
        case RolloutTakenBack():
            title = f"Rollout: {name} revision {event.taken_back} was taken back"
            return Notice(title, f"New loops get revision {event.revision}", "warning")
        case RolloutSet():
            return _rollout(name, event.revision, event)
        case SpendMark():
            tone: Tone = "failure" if isinstance(event, SpendReached) else "warning"
            return Notice(*spend_limits.mark(event), tone)
        case SpendLimitSet():
            return Notice(f"Spend limit {name} set", spend_limits.summary(event), "info")
        case SpendLimitRemoved():
            return Notice(f"Spend limit {name} removed", "", "info")
        case Intent():
            return _intent(record)
        case _:
            what = f"{record.kind.capitalize()} {name}: {record.action.replace('_', ' ')}"
            return Notice(what, f"Version {record.version}", "info")


def _failover(record: Record[Terms], began: datetime | None) -> Notice:
    terms, at = record.data, f"at {record.time.astimezone(UTC):%H:%M} UTC"
    model, agents = terms.when_model, f"agents of {terms.select.definition}"
    which = f"Failover {record.subject}"
    if isinstance(terms, OverrideSet) and is_by_a_person(record):
        title = f"{record.actor} keeps the {agents} off {model}, on {terms.set.model}"
        until = f" is kept until {when(terms.kept_until)}" if terms.kept_until else ""
        return Notice(title, which + until, "warning")
    if isinstance(terms, OverrideSet):
        title = f"{model} is down. The {agents} left it for {terms.set.model} {at}"
        return Notice(title, which, "failure")
    if began and began < record.time:
        minutes = math.ceil((record.time - began).total_seconds() / 60)
        which += f" lasted {counted(minutes, 'minute')}"
    if record.actor == FAILOVER and record.action != "expired":
        return Notice(f"{model} is back. The {agents} returned to it {at}", which, "success")
    why = f"{record.actor} ended the failover" if is_by_a_person(record) else "The failover expired"
    return Notice(f"{why}. The {agents} went back to {model} {at}", which, "success")


def _rollout(definition: str, revision: int, share: Share) -> Notice:
    title = f"Rollout: {definition} {share_text(revision, share)}"
    return Notice(title, f"The others run revision {share.base}" * share.is_partial, "info")


def _intent(record: Record[Intent]) -> Notice:
    intent = record.data
    what = f"{intent.verb.replace('_', ' ')} {intent.name}"
    changes = "; ".join(f"{it.field}: {' → '.join(sides(it))}" for it in intent.changes[:5])
    if isinstance(intent, EmergencyDeclared):
        return Notice(f"Emergency, with no approval: {what}", changes, "failure")
    return Notice(f"Proposal {record.subject} waits for approval: {what}", changes, "info")
