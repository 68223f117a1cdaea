"""Counts the loops on each setting. It costs nothing until someone first asks."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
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
        self._counts = Counter[Place]()  # of the loops that never rest
        self._may_rest = 0
        self._awake: set[str] = set()  # of those, the ones that were not last seen resting
        self._uncounted: set[str] | None = None  # until the first call, that is all of them

    async def counts(
        self, stopped: set[str], active: Iterable[str], rests: Callable[[Replayed[Loop]], bool]
    ) -> tuple[Counter[Place], int]:
        """The loops that do not rest, and how many do. `active` had a turn since the last call.

        Only the first call goes through all loops, and it lets other work in between.
        """
        self._awake.update(active)
        if self._uncounted is None:
            loops = (
                name.removeprefix("loop.") for name in self._replayed if name.startswith("loop.")
            )
            self._uncounted = {*loops} - stopped
        while self._uncounted:
            self.add(self._replayed[f"loop.{self._uncounted.pop()}"], 1)
            if len(self._uncounted) % _AT_ONCE == 0:
                await asyncio.sleep(0)
        awake = Counter[Place]()
        for number, name in enumerate([*self._awake], 1):
            if number % _AT_ONCE == 0:
                await asyncio.sleep(0)
            loop = None if name in stopped else self._replayed.get(f"loop.{name}")
            if loop and loop.aggregate.basis.idle and not rests(loop):
                awake[_place_of(loop)] += 1
            else:
                self._awake.discard(name)
        self._counts = +self._counts
        return self._counts + awake, max(self._may_rest - awake.total(), 0)

    def add(self, loop: Replayed[Loop], count: int) -> None:
        if self._uncounted is None or loop.latest.subject in self._uncounted:
            return
        if loop.aggregate.status == "stopped":
            return
        if loop.aggregate.basis.idle:
            self._may_rest += count
            self._awake.add(loop.latest.subject)
        else:
            self._counts[_place_of(loop)] += count


def _place_of(loop: Replayed[Loop]) -> Place:
    return place(loop.aggregate.basis.definition, loop.latest.data, loop.aggregate.status)
