"""One line of the fleet's log: a record, and what it changed."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from ...domain.active_rollout import Standing
from ...events import limits
from ...events.catalog import CatalogPublished
from ...events.definition import Defined
from ...events.loop import Setting
from ...events.override import OverrideSet, Terms
from ...events.proposal import AboutCommand, Intent
from ...events.questions import Difference, LogLine
from ...events.record import Record, decode_record
from ...events.rollout import DefinedWithRollout, RolloutSet, Share
from ...events.spend_limit import SpendMark
from ...events.value import recast
from ...projections.history import History, leaf_differences
from ...projections.revisions import catalog_changes, definition_changes, is_prompt, prompt_diff
from ..state.journal_view import JournalView

_CHANGES, _VALUE, _DIFF = 40, 200, 8 * limits.KIB


async def log_line(journal: JournalView, position: int, loops: int) -> LogLine:
    record = decode_record((await journal.stream.get(position)).data)
    is_sound = record.version <= journal.version_of(record.aggregate)  # else past a corrupt one
    line = await line_of(journal, record) if is_sound else _bare_line(record)
    return replace(line, position=position, loops=loops)


def _bare_line(record: Record[Any]) -> LogLine:
    what = {"kind": record.kind, "name": record.subject, "type": record.action}
    return recast(record, LogLine, position=0, **what)


async def line_of(journal: JournalView, record: Record[Any]) -> LogLine:
    """Says what a record has changed, or what a dry run's record would change."""
    line, event = _bare_line(record), record.data
    if isinstance(event, Intent):
        return replace(line, changes=(event.asked, *event.changes), diff=event.diff)
    if isinstance(event, AboutCommand):
        return replace(line, changes=(event.asked,))
    if isinstance(event, Defined):
        return _of_revision(line, record, journal)
    if isinstance(event, RolloutSet):
        was = _standing_terms(
            journal.fleet.stood_before.get(record.id) or journal.fleet.standing(record.subject)
        )
        return replace(line, changes=_cut(leaf_differences(was, _terms(event.revision, event))))
    replayed, previous = journal.replayed.get(record.aggregate), record.version - 1
    before = await journal.past.record_at(replayed, previous) if replayed and previous else None
    if isinstance(event, Setting):
        history = History()
        if before:
            history.resume(await journal.past.handle_after(replayed, before), before.data.own)
        step = history.add(record)
        return replace(line, labels=step.handle.labels, changes=_cut(step.differences))
    if isinstance(event, CatalogPublished):
        changes = catalog_changes(before.data.entries, event.entries) if before else []
        return replace(line, changes=_cut(changes))
    if isinstance(event, SpendMark):
        return replace(line, changes=_cut(leaf_differences({}, event)))
    if isinstance(event, Terms) and event.evidence:  # its reason has the evidence
        earlier = _failover_terms(before.data) if before and before.action == record.action else {}
        return replace(line, changes=_cut(leaf_differences(earlier, _failover_terms(event))))
    was = before.data if before and before.action == record.action else {}
    changes = leaf_differences(was, event) if record.action == "set" else []
    return replace(line, changes=_cut(changes))


def _of_revision(line: LogLine, record: Record[Any], journal: JournalView) -> LogLine:
    if (base := journal.fleet.base_of(record)) is None:
        return line
    (was, old), new = journal.fleet.definition(line.name, base), record.data
    diff = prompt_diff(old, new.definition, (str(was), f"{line.name}@{record.version}"))
    changes = [c for c in definition_changes(old, new.definition) if not (diff and is_prompt(c))]
    if isinstance(new, DefinedWithRollout):
        changes += leaf_differences({}, new.rollout, "rollout")
    return replace(line, changes=_cut(changes), diff=_short(diff, _DIFF) or None)


def _failover_terms(terms: Terms) -> dict[str, object]:
    if not isinstance(terms, OverrideSet):
        return {"barred_until": terms.barred_until} if terms.barred_until else {}
    step, kept = terms.evidence and terms.evidence.step, terms.kept_until
    found = {"from": terms.when_model, "to": terms.set.model, "step": step, "kept_until": kept}
    return {name: value for name, value in found.items() if value}


def _standing_terms(was: Standing) -> dict[str, object]:
    if was.rollout:
        return _terms(was.rollout.revision, replace(was.rollout.share, all=False))
    return _terms(was.default, Share(base=was.default))


def _terms(revision: int, share: Share) -> dict[str, object]:
    """A share as people think of it. Its base matters only while some loops are outside it."""
    base = share.is_partial and share.base
    optional = {"selector": share.selector, "base": base, "all": share.all}
    given = {name: value for name, value in optional.items() if value}
    return {"revision": revision, "percent": share.percent, **given}


def _cut(changes: Iterable[Difference]) -> tuple[Difference, ...]:
    return tuple(
        Difference(c.field[:_VALUE], _short(c.before, _VALUE), _short(c.after, _VALUE))
        for c in islice(changes, _CHANGES)
    )


def _short(text: str | None, limit: int) -> str | None:
    return text if text is None or len(text) <= limit else f"{text[:limit]}…"
