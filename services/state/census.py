"""Counts the loops on each setting. It costs nothing until someone first asks."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...domain.loop import Loop
from ...events.loop import Handle, Revision, Selection, Status
from .replayed import Replayed

_AT_ONCE = 500  # loops, each of which may have to be unpacked

Place = tuple[Revision, str, str | None, Status]  # with a mode and a model


def place(definition: Revision, setting: Selection | Handle, status: Status) -> Place:
    model = setting.model_alias or (setting.model.name if setting.model else None)
    return definition, setting.mode, model, status


class Census:
    """Of the loops that have not stopped."""

    def __init__(self, replayed: Mapping[str, Replayed[Any]]) -> None:
        self._replayed = replayed
        self._counts = Counter[Place]()
        self._uncounted: set[str] | None = None  # until the first call, that is all of them

    async def counts(self, stopped: set[str]) -> Counter[Place]:
        """Only the first call goes through the loops, and it lets other work in between."""
        if self._uncounted is None:
            loops = (
                name.removeprefix("loop.") for name in self._replayed if name.startswith("loop.")
            )
            self._uncounted = {*loops} - stopped
        while self._uncounted:
            self.add(self._replayed[f"loop.{self._uncounted.pop()}"], 1)
            if len(self._uncounted) % _AT_ONCE == 0:
                await asyncio.sleep(0)
        self._counts = +self._counts
        return self._counts.copy()

    def add(self, loop: Replayed[Loop], count: int) -> None:
        if self._uncounted is None or loop.latest.subject in self._uncounted:
            return
        if (status := loop.aggregate.status) != "stopped":
            self._counts[place(loop.aggregate.basis.definition, loop.latest.data, status)] += count
