"""What each record changed, from and to."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from ..events.loop import Handle, Selection, Setting
from ..events.model import NO_EFFORT
from ..events.questions import Difference as Difference
from ..events.record import Record
from .handle import fold


class Step(NamedTuple):
    record: Record[Any]
    handle: Handle
    differences: tuple[Difference, ...]


class History:
    """Takes the records of any number of loops, each loop's in order."""

    def __init__(self) -> None:
        self.handles: dict[str, Handle] = {}
        self._own: dict[str, Selection] = {}

    def resume(self, handle: Handle, own: Selection | None) -> None:
        """Starts a loop from this Handle, so that its earlier records need not be added."""
        self.handles[handle.id] = handle
        if own:
            self._own[handle.id] = own

    def add(self, record: Record[Any]) -> Step:
        event: Setting = record.data
        before = self.handles.get(record.subject)
        after = self.handles[record.subject] = fold(before, record)
        found = differences(before, after)
        own_before = self._own.pop(record.subject, before)
        if event.own:
            # An override hides the loop's own selection, yet a change to it is a decision too.
            self._own[record.subject] = event.own
            if own_before:
                found += tuple(_selection_differences(own_before, event.own, "own "))
        return Step(record, after, found)


def differences(before: Handle | None, after: Handle) -> tuple[Difference, ...]:
    old, new = _texts(before) if before else {}, _texts(after)
    fixed = [Difference(f, old.get(f), text) for f, text in new.items() if old.get(f) != text]
    return (*_selection_differences(before, after), *fixed)


def model_text(selection: Selection | Handle) -> str:
    """A model as people name it: its alias, with the name behind it."""
    model = selection.model
    if model is None:
        return "harness-managed"
    if selection.model_alias:
        return f"{selection.model_alias} ({model.name})"
    return f"{model.provider}/{model.name}"


def labels_text(labels: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(labels.items()))


def flattened(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Every leaf of a value, as a dotted path and JSON text."""
    plain = msgspec.to_builtins(value)
    if isinstance(plain, dict):
        for key, item in plain.items():
            yield from flattened(item, f"{path}.{key}" if path else key)
    else:
        yield path, msgspec.json.encode(plain).decode()


def leaf_differences(before: Any, after: Any, path: str = "") -> list[Difference]:
    old, new = dict(flattened(before, path)), dict(flattened(after, path))
    changed = [k for k in old | new if old.get(k) != new.get(k)]
    # A table that was null, or is now, is told by its fields alone.
    return [
        Difference(k, old.get(k), new.get(k))
        for k in changed
        if "null" not in (old.get(k), new.get(k)) or not any(c.startswith(f"{k}.") for c in changed)
    ]


def _selection_differences(
    before: Selection | Handle | None, after: Selection | Handle, prefix: str = ""
) -> Iterator[Difference]:
    old, new = _parts(before) if before else {}, _parts(after)
    for part, text in new.items():
        if old.get(part) != text:
            yield Difference(prefix + part, old.get(part), text)
        elif part == "model" and before and before.model and after.model:
            # The same name can hide another endpoint, or other sampling.
            models = before.model.at_effort(NO_EFFORT), after.model.at_effort(NO_EFFORT)
            if models[0] != models[1]:
                yield from leaf_differences(*models, prefix + part)


def _parts(selection: Selection | Handle) -> dict[str, str]:
    return {"mode": selection.mode, "model": model_text(selection), "effort": selection.effort}


def _texts(handle: Handle) -> dict[str, str | None]:
    return {
        "status": handle.status,
        "definition": str(handle.definition),
        "catalog": str(handle.catalog) if handle.catalog else None,
        "labels": labels_text(handle.labels) or None,
        "overrides": " ".join(handle.overrides) or None,
    }
