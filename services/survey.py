"""Counts how far an override has come, and what it would do."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from ..domain.fleet import Fleet
from ..domain.layering import has_moved, lay_over, refusal_of
from ..domain.menu import Menu
from ..domain.override import ActiveOverride
from ..events.errors import ChangeError
from ..events.loop import Selection, Setting
from ..events.override import (
    Layer,
    LoopRefusal,
    Move,
    OverrideExpired,
    OverrideReport,
    OverrideSet,
    OverrideStatus,
    Parts,
)
from ..events.record import Record
from ..events.replies import OverrideDone
from ..projections.history import model_text
from ..projections.turns import Turn
from .clock import now
from .journal import Journal
from .paging import fitting
from .steward import Steward
from .trail import Trail
from .turn_log import TurnLog

_MOVES_SHOWN = 200

_Pinned = tuple[Trail, list[tuple[Layer, ...]]]  # a loop, and the overrides of each open turn


class Survey(NamedTuple):
    report: OverrideReport
    refused: list[tuple[str, ChangeError]]  # by loop id
    in_turn: list[str]


class Surveyor:
    def __init__(self, journal: Journal, turns: TurnLog, steward: Steward) -> None:
        self._journal = journal
        self._turns = turns
        self._steward = steward

    async def survey(self, record: Record[Any], carriers: Counter[str] | None = None) -> Survey:
        """For an override's record. `carriers` saves counting again for each of many."""
        if isinstance(record.data, OverrideSet):
            return await self._active(record)
        return await self._ended(record, await self.carriers() if carriers is None else carriers)

    async def _ended(self, record: Record[Any], carriers: Counter[str]) -> Survey:
        name = record.subject
        in_turn = [
            trail.latest.subject
            for trail, pinned in await self._open_turns()
            if any(layer.name == name for layers in pinned for layer in layers)
        ]
        ended: OverrideStatus = (
            "expired" if isinstance(record.data, OverrideExpired) else "reverted"
        )
        status: OverrideStatus = "reverting" if carriers[name] else ended
        return Survey(
            _report(record, status, applied=carriers[name], in_turn=len(in_turn)), [], in_turn
        )

    async def _active(self, record: Record[Any]) -> Survey:
        name, override = record.subject, ActiveOverride.of(record)
        verdicts: dict[Menu | ChangeError, ChangeError | None] = {}
        refused, applied, matched, moving = [], set(), 0, False
        async for loop, trail in self.running_loops():
            setting, basis = trail.latest.data, trail.basis
            if override.selects(loop, basis.definition.name, basis.labels):
                matched += 1
                if (menu := self._steward.menu(trail)) not in verdicts:
                    verdicts[menu] = (
                        refusal_of(menu, override.layer) if isinstance(menu, Menu) else menu
                    )
                if (refusal := verdicts[menu]) is None:
                    in_order = len(setting.overrides) < 2 or not self._steward.due_step(trail)
                    carried = (layer.effect for layer in setting.overrides)
                    if in_order and override.layer.effect in carried:
                        applied.add(loop)
                    else:
                        moving = True
                    continue
                refused.append((loop, refusal))
            moving = moving or any(layer.name == name for layer in setting.overrides)
        in_turn = [
            trail.latest.subject
            for trail, pinned in await self._open_turns()
            if trail.running
            and any(has_moved(name, layers, trail.latest.data.overrides) for layers in pinned)
        ]
        status: OverrideStatus = "applying" if moving else "active"
        report = _report(
            record,
            status,
            matched=matched,
            applied=len(applied),
            adopted=len(applied.difference(in_turn)),
            refused=len(refused),
            in_turn=len(in_turn),
        )
        return Survey(report, refused, in_turn)

    async def preview(self, record: Record[Any], changed: bool) -> OverrideDone:
        """What the record would do, were it journalled."""
        survey = await self.survey(record)
        fleet = self._journal.fleet.supposing(record)
        moves: Counter[tuple[Parts, Parts, bool, bool]] = Counter()
        async for _, trail in self.running_loops():
            menu = self._steward.menu(trail)
            if isinstance(menu, Menu) and (move := _move(fleet, menu, record.subject, trail)):
                moves[move] += 1
        shown = [
            Move(
                loops=count,
                before=before,
                after=after,
                effort_adjusted=adjusted,
                smaller_window=smaller,
            )
            for (before, after, adjusted, smaller), count in moves.most_common()
        ]
        return OverrideDone(
            changed=changed,
            override=survey.report,
            moves=fitting(shown, _MOVES_SHOWN, share=0.4)[0],
            refusals=fitting(refusals(survey.refused), len(survey.refused), share=0.4)[0],
        )

    async def carriers(self) -> Counter[str]:
        """How many loops carry each override."""
        found: Counter[str] = Counter()
        async for _, trail in self.running_loops():
            for layer in trail.latest.data.overrides:
                found[layer.name] += 1
        return found

    async def running_loops(self) -> AsyncIterator[tuple[str, Trail]]:
        for number, name in enumerate(self._journal.names("loop"), 1):
            if number % 1000 == 0:
                await asyncio.sleep(0)  # let single commands through
            if (trail := self._journal.sound_loop(name)) and trail.running:
                yield name, trail

    async def _open_turns(self) -> list[_Pinned]:
        """Read after the loops, so that no racing turn is missed."""
        await self._turns.follower.caught_up()
        open_turns = sorted(self._turns.book.all_open(now()))
        await self._journal.follower.caught_up()

        async def pinned(trail: Trail, turns: list[Turn]) -> _Pinned:
            return trail, [await self._steward.layers_at(trail, t.latest.version) for t in turns]

        sound = ((self._journal.sound_loop(loop), turns) for loop, turns in open_turns)
        return await asyncio.gather(*(pinned(trail, turns) for trail, turns in sound if trail))


def refusals(refused: Iterable[tuple[str, ChangeError]]) -> Iterator[LoopRefusal]:
    for loop, error in refused:
        yield LoopRefusal(loop=loop, **asdict(replace(error.problem, allowed=None)))


def _move(
    fleet: Fleet, menu: Menu, name: str, trail: Trail
) -> tuple[Parts, Parts, bool, bool] | None:
    before: Setting = trail.latest.data
    due = fleet.layers(trail.latest.subject, trail.basis.labels, menu)
    if not any(layer.name == name for layer in (*due, *before.overrides)):
        return None
    after, _, adjusted = lay_over(menu, before.own or before.selection, due)
    smaller = after.model is not None and after.model.has_smaller_window_than(before.model)
    return _parts(before), _parts(after), adjusted, smaller


def _parts(selection: Selection) -> Parts:
    return Parts(mode=selection.mode, model=model_text(selection), effort=selection.effort)


def _report(record: Record[Any], status: OverrideStatus, **counts: Any) -> OverrideReport:
    return OverrideReport(
        **asdict(record.data),
        name=record.subject,
        version=record.version,
        status=status,
        updated_at=record.time,
        updated_by=record.actor,
        reason=record.reason,
        **counts,
    )
