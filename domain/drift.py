"""Compares what a fleet's files declare with what the service has, and with what loops run on."""

from collections.abc import Iterable, Mapping
from typing import Literal

from ..events.loop import Handle
from ..events.questions import Difference
from ..events.rollout import DefinitionReport
from ..events.value import Value

Document = tuple[str, str]  # "definition" or "catalog", and its name
# For each loop, the revision of its definition that it is due. None if only its catalog is newer.
Behind = dict[str, int | None]


class Applied(Value, frozen=True):
    """What sending one definition or catalog did, or would do."""

    kind: Literal["definition", "catalog"]
    name: str
    revision: int
    changed: bool
    changes: list[Difference]
    base: int | None = None  # the revision that `changes` start from


def is_held(report: DefinitionReport | None) -> bool:
    """True if a canary or a rollback keeps some loops off the latest revision."""
    if report is None or report.rollout is None:
        return False
    return report.rollout.canary or report.default < report.latest


def is_taken_back(report: DefinitionReport) -> bool:
    """True if the latest revision was rolled back."""
    return report.revisions[-1].taken_back


def drifts(item: Applied, report: DefinitionReport | None) -> bool:
    """True if new loops get anything but what the file declares. A canary of it is no drift."""
    if item.kind == "catalog" or report is None:
        return item.changed
    rollout = report.rollout
    if rollout and rollout.canary and rollout.percent:
        return item.changed or rollout.revision != report.latest
    return bool(item.changes) if is_taken_back(report) else item.changed


def outdated_in_use(
    latest: Mapping[Document, int], reports: Mapping[str, DefinitionReport]
) -> list[Document]:
    """The documents that some loop may have an older revision of. A catalog has no such count."""

    def has_older(name: str, revision: int) -> bool:
        if (report := reports.get(name)) is None:
            return False
        return report.loops > sum(it.loops for it in report.revisions if it.revision >= revision)

    return [
        (kind, name)
        for (kind, name), revision in latest.items()
        if (revision > 1 if kind == "catalog" else has_older(name, revision))
    ]


def loops_behind(handles: Iterable[Handle], latest: Mapping[Document, int]) -> Behind:
    behind: Behind = {}
    for handle in handles:
        definition, catalog = handle.definition, handle.catalog
        if (revision := latest.get(("definition", definition.name), 0)) > definition.revision:
            behind[handle.id] = revision
        elif catalog and latest.get(("catalog", catalog.name), 0) > catalog.revision:
            behind[handle.id] = None
    return behind
