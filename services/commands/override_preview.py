"""Answers an override's dry run: which loops would move, and what that would cost."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...domain.effective import effective_selection
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.marks import Mark, Marks
from ...domain.menu import Menu
from ...domain.prices import cost_of
from ...domain.tokens import Tokens
from ...events.errors import ChangeError
from ...events.loop import Selection
from ...events.model import Model
from ...events.override import Move, Parts
from ...events.record import Record
from ...events.replies import OverrideDone
from ...projections.history import model_text
from ...projections.live.tally import Tally
from ...projections.revisions import instructions_diff, lost_tools
from ..jetstream.clock import now
from ..state.list_prices import load_list_prices
from ..state.override_progress import OverrideProgress
from ..state.paging import fitting
from ..state.resting_counts import RestingCounts
from ..state.ticks import yielding

_MOVES_SHOWN = 200
_DIFF = 8000  # characters

Models = tuple[Model | None, Model | None]  # before and after


class _Alike(NamedTuple):
    """Loops on which a dry run has the same effect, so that it is worked out for only one."""

    marks: Marks
    loop: Loop
    names: list[str]


async def tally_of(progress: OverrideProgress, fleet: Fleet, cause: str) -> Tally:
    """Counts the loops that an override or a rollout would move or refuse, in a supposed fleet."""
    return await _tally(progress, fleet, await _groups(progress, fleet, cause))


async def _groups(progress: OverrideProgress, fleet: Fleet, cause: str) -> list[_Alike]:
    groups, turns, moment = dict[Hashable, _Alike](), progress.turns, now()
    await progress.recount()
    async for name in yielding(await progress.concerned(fleet, {cause})):
        if loop := progress.journal.replayed.awake_loop(name):
            older = any(it.latest.version < loop.latest.version for it in turns.book.unended(name))
            rests = loop.aggregate.basis.idle and turns.resting.rests(loop, moment)
            is_own = older or f"loop.{name}" in progress.journal.corrupt
            case = name if is_own else (_case_of(fleet, loop.aggregate), rests)
            if (group := groups.get(case)) is None:
                as_it_is = copy(loop.aggregate)  # the view moves on during this scan
                group = groups[case] = _Alike(await progress.marks_of(fleet, name), as_it_is, [])
            group.names.append(name)
    return [*groups.values()]


def _case_of(fleet: Fleet, loop: Loop) -> Hashable:
    """All that decides how overrides and rollouts act on a loop with no older turn open."""
    basis, it = loop.basis, loop.setting
    rollout = fleet.rollouts.get(basis.definition.name)
    return (
        (basis.definition, basis.pin, basis.explicit, basis.came_from, loop.status),
        (it.mode, it.model, it.model_alias, it.effort, it.own, it.chosen, it.overrides),
        fleet.selecting(loop.id, basis.definition, basis.labels),
        rollout and rollout.is_for(loop.id, basis.labels),
    )


async def _tally(progress: OverrideProgress, fleet: Fleet, groups: list[_Alike]) -> Tally:
    tally = Tally()
    async for group in yielding(groups):
        tally.count(group.names, group.marks)
    await RestingCounts(progress.journal.replayed.resting, fleet, tally).estimate()
    return tally


async def preview(progress: OverrideProgress, record: Record[Any], changed: bool) -> OverrideDone:
    use, moment = progress.turns.recent_use, now()
    fleet, name = progress.journal.fleet.supposing(record), record.subject
    moves, tokens = Counter[Move](), defaultdict[Move, dict[Models, Tokens]](dict)
    groups = await _groups(progress, fleet, name)
    async for group in yielding(groups):
        if not group.marks.isdisjoint({(name, Mark.MOVING), (name, Mark.CARRIED)}):
            with suppress(ChangeError):  # its revision is corrupt
                move, models = _move(fleet, group.loop)
                moves[move] += len(group.names)
                async for loop in yielding(filter(use.knows, group.names)):
                    if (hourly := use.hourly(loop, moment)).any:
                        tokens[move][models] = hourly.plus(tokens[move].get(models, Tokens()))
    tally = await _tally(progress, fleet, groups)
    if tokens:
        await load_list_prices()
    shown = (
        replace(
            move, loops=loops, cost_before=_cost(tokens[move], 0), cost_after=_cost(tokens[move], 1)
        )
        for move, loops in moves.most_common()
    )
    report = tally.report(record)
    if changed and not report.active:  # an end reaches the loops that the override selects now
        counts = progress.tally.counts
        report = replace(
            report, matched=counts[name, Mark.MATCHED], resting=counts[name, Mark.RESTING]
        )
    return OverrideDone(
        changed=changed,
        override=report,
        moves=fitting(shown, _MOVES_SHOWN, share=0.4)[0],
        refusals=fitting(progress.refusals(fleet, tally, name), sys.maxsize, share=0.4)[0],
    )


def _cost(used: dict[Models, Tokens], side: int) -> float | None:
    costs = [
        cost_of(model, tokens) if (model := models[side]) else None
        for models, tokens in used.items()
    ]
    return None if None in costs else sum(filter(None, costs), 0.0)


def _move(fleet: Fleet, loop: Loop) -> tuple[Move, Models]:
    menu, before = loop.menu(fleet), loop.setting
    after, _, adjusted = effective_selection(menu, loop.own, loop.due(fleet))
    smaller = after.model is not None and after.model.has_smaller_window_than(before.model)
    lost, diff = _mode_change(menu, before.mode, after.mode)
    move = Move(
        loops=1,
        before=_parts(before),
        after=_parts(after),
        effort_adjusted=adjusted,
        smaller_window=smaller,
        lost_tools=lost,
        diff=diff,
    )
    return move, (before.model, after.model)


@lru_cache(maxsize=256)
def _mode_change(menu: Menu, before: str, after: str) -> tuple[tuple[str, ...], str | None]:
    old, new = menu.definition.mode(before), menu.definition.mode(after)
    assert old and new
    return lost_tools(old, new), instructions_diff(old, new)[:_DIFF] or None


def _parts(selection: Selection) -> Parts:
    return Parts(mode=selection.mode, model=model_text(selection), effort=selection.effort)
