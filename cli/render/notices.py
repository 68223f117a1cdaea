"""Puts a record into a few lines for chat or a pager."""

from typing import Any

from ...events.override import OverrideSet, Terms
from ...events.record import Record
from ...events.rollout import DefinedV2, RolloutSet, Share
from ...services.notices.choice import topic_of
from ...services.notices.receivers import Notice
from .output import safe, when
from .overrides import terms_summary


def notice_of(record: Record[Any]) -> Notice:
    title, body, tone = _what_happened(record)
    lines = [body, record.reason, f"By {record.actor} at {when(record.time)}"]
    return Notice(safe(title), "\n".join(safe(line) for line in lines if line), tone)


def _what_happened(record: Record[Any]) -> Notice:
    name, event = record.subject, record.data
    match event:
        case Terms() if topic_of(record) == "failover":
            return _failover(event)
        case OverrideSet():
            return Notice(f"Override {name} set", terms_summary(event), "warning")
        case Terms():
            return Notice(f"Override {name} {record.action}", terms_summary(event), "info")
        case DefinedV2():
            return _rollout(name, record.version, event.rollout)
        case RolloutSet():
            return _rollout(name, event.revision, event)
        case _:
            what = f"{record.kind.capitalize()} {name}: {record.action.replace('_', ' ')}"
            return Notice(what, f"Version {record.version}", "info")


def _failover(terms: Terms) -> Notice:
    definition, model = terms.select.definition, terms.when_model
    if not isinstance(terms, OverrideSet):
        return Notice(f"Failover: {definition} is back on {model}", "", "success")
    if terms.evidence and terms.evidence.step != "held":
        return Notice(f"Failover: {definition} tries {model} on {terms.evidence.step}", "", "info")
    return Notice(f"Failover: {definition} left {model} for {terms.set.model}", "", "failure")


def _rollout(definition: str, revision: int, share: Share) -> Notice:
    loops = f"the loops with {share.selector}" if share.selector else "its loops"
    title = f"Rollout: {definition} revision {revision} to {share.percent:g}% of {loops}"
    return Notice(title, f"The others run revision {share.base}" * share.is_partial, "info")
