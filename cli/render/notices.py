"""Puts a record into a few lines for chat or a pager."""

import math
from datetime import UTC
from typing import Any

from ...events.override import FAILOVER, OverrideSet, Terms
from ...events.record import Record
from ...events.rollout import DefinedWithRollout, RolloutSet, Share
from ...services.notices.chat import Notice
from ...services.notices.choice import is_by_a_person, topic_of
from ...services.notices.incidents import Incident
from .output import counted, safe, when
from .overrides import terms_summary


def notice_of(record: Record[Any], incident: Incident | None) -> Notice:
    title, body, tone = _what_happened(record, incident)
    lines = [body, record.reason, f"By {record.actor} at {when(record.time)}"]
    return Notice(safe(title), "\n".join(safe(line) for line in lines if line), tone)


def _what_happened(record: Record[Any], incident: Incident | None) -> Notice:
    name, event = record.subject, record.data
    match event:
        case Terms() if topic_of(record) == "failover":
            return _failover(record, incident)
        case OverrideSet():
            return Notice(f"Override {name} set", terms_summary(event), "warning")
        case Terms():
            return Notice(f"Override {name} {record.action}", terms_summary(event), "info")
        case DefinedWithRollout():
            return _rollout(name, record.version, event.rollout)
        case RolloutSet():
            return _rollout(name, event.revision, event)
        case _:
            what = f"{record.kind.capitalize()} {name}: {record.action.replace('_', ' ')}"
            return Notice(what, f"Version {record.version}", "info")


def _failover(record: Record[Terms], incident: Incident | None) -> Notice:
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
    if incident and incident.began < record.time:
        minutes = math.ceil((record.time - incident.began).total_seconds() / 60)
        which += f" lasted {counted(minutes, 'minute')}"
    if record.actor == FAILOVER and record.action != "expired":
        return Notice(f"{model} is back. The {agents} returned to it {at}", which, "success")
    why = f"{record.actor} ended the failover" if is_by_a_person(record) else "The failover expired"
    return Notice(f"{why}. The {agents} went back to {model} {at}", which, "success")


def _rollout(definition: str, revision: int, share: Share) -> Notice:
    loops = f"the loops with {share.selector}" if share.selector else "its loops"
    title = f"Rollout: {definition} revision {revision} to {share.percent:g}% of {loops}"
    return Notice(title, f"The others run revision {share.base}" * share.is_partial, "info")
