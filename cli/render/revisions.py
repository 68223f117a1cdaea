"""Puts revisions, what they change and their rollouts into words."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from ...events.rollout import DefinitionReport
from ...events.value import Value
from ...projections.history import Difference
from .output import counted, print_differences, print_table, say, when

_SHOWN = 120  # characters of a value that differs


class Applied(Value, frozen=True):
    kind: Literal["definition", "catalog"]
    name: str
    revision: int
    changed: bool
    changes: list[Difference]
    base: int | None = None  # the revision that `changes` start from


def print_applied(item: Applied, dry_run: bool) -> None:
    state = "is unchanged at" if not item.changed else "would become" if dry_run else "is now"
    unusual = item.base and item.changes and item.base != item.revision - item.changed
    against = f"; compared with {item.base}, the default" if unusual else ""
    say(f"{item.kind} {item.name} {state} revision {item.revision}{against}")
    print_differences(
        Difference(d.field, *_around_the_change(d.before, d.after)) for d in item.changes
    )


def _around_the_change(before: str | None, after: str | None) -> Iterator[str | None]:
    """Long texts, such as a prompt, are cut to where they begin to differ."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(before or "", after or "", strict=False))
    start = max(len([*alike]) - 30, 0)
    for text in (before, after):
        if text is None or len(text) <= _SHOWN:
            yield text
        else:
            end = start + _SHOWN
            yield "…" * bool(start) + text[start:end] + "…" * (len(text) > end)


def rollout_text(report: DefinitionReport) -> str:
    if (rollout := report.rollout) is None:
        return "-"
    share = [f"{rollout.percent:g}% of"] * (rollout.percent < 100) + [rollout.selector or "all"]
    rest = f"; other new loops get {rollout.base}" if rollout.canary else ""
    counts = f"{rollout.moved:,} of its {counted(rollout.matched, 'loop')} moved"
    counts = counts if rollout.matched else "no running loop is in its share"
    counts += f", {rollout.refused:,} refused" * bool(rollout.refused) + ", moving" * rollout.moving
    return f"revision {rollout.revision} to {' '.join(share)}{rest} ({counts})"


def print_definitions(reports: Sequence[DefinitionReport]) -> None:
    def row(report: DefinitionReport) -> Sequence[object]:
        in_use = ", ".join(f"{r.loops:,} on {r.revision}" for r in report.revisions if r.loops)
        last = report.revisions[-1]
        return (
            report.name,
            report.latest,
            in_use or "-",
            when(last.defined_at),
            last.defined_by,
            rollout_text(report),
        )

    print_table(("DEFINITION", "LATEST", "LOOPS", "DEFINED", "BY", "ROLLOUT"), map(row, reports))


def print_revisions(report: DefinitionReport) -> None:
    rows = (
        (
            f"{r.revision}{' (taken back)' * r.taken_back}",
            f"{r.loops:,}",
            when(r.defined_at),
            r.defined_by,
            r.reason or "",
        )
        for r in report.revisions
    )
    print_table(("REVISION", "LOOPS", "DEFINED", "BY", "REASON"), rows)
    if report.rollout:
        say(f"Rollout: {rollout_text(report)}")
