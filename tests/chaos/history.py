"""Every call that the load made, and the check of that history against the promises."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate


@dataclass(slots=True)
class Call:
    loop: str
    began: float
    ended: float = 0
    command_id: str | None = None  # None for a read
    valid: bool = True
    wanted: tuple | None = None  # (model name, effort)
    outcome: str = "unsettled"  # "applied", "read", or the kind of a refusal
    version: int | None = None  # that the answer showed
    shown: tuple | None = None
    resends: int = 0


def violations(calls, records):
    """`records` are the journal's loop records, in order."""
    by_id, by_version = defaultdict(list), {}
    for record in records:
        by_id[record.commandid].append(record)
        if by_version.setdefault((record.subject, record.version), record) is not record:
            yield f"two records have version {record.version} of {record.subject}"
    for call in calls:
        found = [(r.subject, r.version, _setting(r)) for r in by_id.get(call.command_id, ())]
        if call.outcome == "applied":
            if found != [(call.loop, call.version, call.wanted)]:
                what = "applied twice" if len(found) > 1 else "lost or torn"
                yield f"{what}: {call}; the journal has {found}"
        elif found:
            yield f"not acknowledged, yet applied: {call}"
        if call.command_id and call.valid and call.outcome not in ("applied", "version_conflict"):
            yield f"a valid command was not settled: {call}"
        record = by_version.get((call.loop, call.version))
        if call.shown and (record is None or _setting(record) != call.shown):
            yield f"showed what the journal does not hold: {call}"
    yield from _stale(calls)


def _setting(record):
    return record.data.model.name, record.data.effort


def _stale(calls):
    """No answer may be older than one that had been given before it was asked for."""
    by_loop = defaultdict(list)
    for call in calls:
        if call.version is not None:
            by_loop[call.loop].append(call)
    for answers in by_loop.values():
        answers.sort(key=lambda call: call.ended)
        ends, newest = [c.ended for c in answers], [*accumulate((c.version for c in answers), max)]
        for call in answers:
            if (earlier := bisect_left(ends, call.began)) and call.version < newest[earlier - 1]:
                yield f"stale: version {newest[earlier - 1]} was known before {call}"
