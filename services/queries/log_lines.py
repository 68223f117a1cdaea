"""One line of the fleet's log: a record, and what it changed."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from ...events import limits
from ...events.catalog import CatalogPublished
from ...events.definition import Defined
from ...events.loop import Setting
from ...events.questions import Difference, LogLine
from ...events.record import Record, decode_record
from ...events.rollout import DefinedV2
from ...projections.history import History, leaf_differences
from ...projections.revisions import catalog_changes, definition_changes, is_prompt, prompt_diff
from ..state.journal_view import JournalView

_CHANGES, _VALUE, _DIFF = 40, 200, 8 * limits.KIB


async def log_line(journal: JournalView, position: int, loops: int) -> LogLine:
    record = decode_record((await journal.stream.get(position)).data)
    line = LogLine(
        position=position,
        time=record.time,
        kind=record.kind,
        name=record.subject,
        version=record.version,
        type=record.action,
        actor=record.actor,
        reason=record.reason,
        loops=loops,
    )
    replayed, event = journal.replayed.get(record.aggregate), record.data
    if replayed is None or record.version > replayed.latest.version:
        return line  # it is past a corrupt record
    before = (
        await journal.past.record_at(replayed, record.version - 1) if record.version > 1 else None
    )
    if isinstance(event, Setting):
        history = History()
        if before:
            history.resume(await journal.past.handle_after(replayed, before), before.data.own)
        step = history.add(record)
        return replace(line, labels=step.handle.labels, changes=_cut(step.differences))
    if isinstance(event, Defined | CatalogPublished):
        return _of_revision(line, before, record) if before else line
    was = before.data if before and before.action == record.action else {}
    return replace(
        line, changes=_cut(leaf_differences(was, event) if record.action == "set" else ())
    )


def _of_revision(line: LogLine, before: Record[Any], after: Record[Any]) -> LogLine:
    old, new = before.data, after.data
    if isinstance(new, CatalogPublished):
        return replace(line, changes=_cut(catalog_changes(old.entries, new.entries)))
    names = f"{line.name}@{before.version}", f"{line.name}@{after.version}"
    diff = prompt_diff(old.definition, new.definition, names)
    changes = [
        c for c in definition_changes(old.definition, new.definition) if not (diff and is_prompt(c))
    ]
    if isinstance(new, DefinedV2):
        changes += leaf_differences({}, new.rollout, "rollout")
    return replace(line, changes=_cut(changes), diff=_short(diff, _DIFF) or None)


def _cut(changes: Iterable[Difference]) -> tuple[Difference, ...]:
    return tuple(
        Difference(c.field[:_VALUE], _short(c.before, _VALUE), _short(c.after, _VALUE))
        for c in islice(changes, _CHANGES)
    )


def _short(text: str | None, limit: int) -> str | None:
    return text if text is None or len(text) <= limit else f"{text[:limit]}…"
