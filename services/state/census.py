"""Counts the loops on each setting. It costs nothing until someone first asks."""

from collections import Counter
from collections.abc import Iterable

from ...domain.loop import Loop
from ...events.loop import Handle, Revision, Selection, Status
from .replayed import Replayed

Place = tuple[Revision, str, str | None, Status]  # with a mode and a model


def place(definition: Revision, setting: Selection | Handle, status: Status) -> Place:
    model = setting.model_alias or (setting.model.name if setting.model else None)
    return definition, setting.mode, model, status


def _place_of(loop: Replayed[Loop]) -> Place:
    return place(loop.aggregate.basis.definition, loop.latest.data, loop.aggregate.status)


class Census:
    def __init__(self) -> None:
        self._counts: Counter[Place] | None = None

    def counts(self, loops: Iterable[Replayed[Loop]]) -> Counter[Place]:
        """Only the first call goes through the loops."""
        if self._counts is None:
            self._counts = Counter(map(_place_of, loops))
        self._counts = +self._counts
        return self._counts.copy()

    def add(self, loop: Replayed[Loop], count: int) -> None:
        if self._counts is not None:
            self._counts[_place_of(loop)] += count
