"""Answers an override's dry run: which loops would move, and what that would cost."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from ...domain.diversion import defied_by, diverted
from ...domain.effective import effective_selection
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.loop_fields import setting_fields
from ...domain.marks import Mark, Marks, awake_marks, resting_marks
from ...domain.menu import Menu
from ...domain.prices import cost_of
from ...domain.sorting import Selecting
from ...domain.tokens import Tokens
from ...events.diversion import Failovers
from ...events.errors import ChangeError
from ...events.loop import Handle
from ...events.model import Model
from ...events.override import Move, Parts
from ...events.record import Record
from ...events.replies import OverrideDone
from ...projections.handle import handle_of
from ...projections.history import model_text
from ...projections.live.tally import Tally
from ...projections.revisions import instructions_diff, lost_tools
from ..jetstream.clock import now
from ..state.list_prices import load_list_prices
from ..state.override_progress import OverrideProgress
from ..state.paging import fitting
from ..state.survey import Alike, Survey
from ..state.ticks import in_parts, yielding

_MOVES_SHOWN = 200
_DIFF = 8000  # characters

Models = tuple[Model | None, Model | None]  # before and after


async def tally_of_rollout(progress: OverrideProgress, fleet: Fleet, definition: str) -> Tally:
    """Counts the loops that a rollout would move or refuse, in a supposed fleet."""
    rollout = fleet.rollouts[definition]
    # A resting loop may carry none of its overrides yet, and each can make it refuse.
    others = [it for it in fleet.overrides.values() if not it.terms.evidence]
    return (await _marked(progress, fleet, [rollout], [rollout, *others]))[0]


async def preview(progress: OverrideProgress, record: Record[Any], changed: bool) -> OverrideDone:
    use, moment = progress.turns.recent_use, now()
    fleet, name = progress.journal.fleet.supposing(record), record.subject
    moves, tokens = Counter[Move](), defaultdict[Move, dict[Models, Tokens]](dict)
    own = [fleet.overrides[name]] if name in fleet.overrides else []
    tally, awake = await _marked(progress, fleet, own, own)
    async for group, marks in yielding(awake):
        if not marks.isdisjoint({(name, Mark.MOVING), (name, Mark.CARRIED)}):
            with suppress(ChangeError):  # its revision is corrupt
                move, models = _move(fleet, progress.journal.failovers.now, record, group.loop)
                moves[move] += len(group.names)
                async for loops in yielding(in_parts(group.names)):
                    if (hourly := use.hourly(loops, moment)).any:
                        tokens[move][models] = hourly.plus(tokens[move].get(models, Tokens()))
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


async def _marked(
    progress: OverrideProgress,
    fleet: Fleet,
    for_awake: Sequence[Selecting],
    for_resting: Sequence[Selecting],
) -> tuple[Tally, list[tuple[Alike, Marks]]]:
    """Counts the marks of the given overrides and rollouts, and gives those of the awake loops."""
    survey, tally, awake = Survey(progress.journal, progress.turns), Tally(), []
    await progress.recount()
    # Once an override has been swept, a loop's setting tells whether it is selected.
    moving = (
        it for name, it in fleet.overrides.items() if progress.tally.counts[name, Mark.MOVING]
    )
    selecting = [*for_awake, *(it for it in moving if it not in for_awake)]
    async for group in yielding(await survey.awake(selecting)):
        pinned, lapsed = (
            tuple(it.overrides for it in group.older_turns if it.lapsed == has_lapsed)
            for has_lapsed in (False, True)
        )
        awake.append((group, marks := awake_marks(fleet, group.loop, pinned, lapsed)))
        tally.count(group.names, marks)
    resting, stands_for = await survey.resting(for_resting)
    async for group in yielding(resting):
        tally.count(group.names, resting_marks(fleet, group.loop), stands_for)
    return tally, awake


def _cost(used: dict[Models, Tokens], side: int) -> float | None:
    costs = [
        cost_of(model, tokens) if (model := models[side]) else None
        for models, tokens in used.items()
    ]
    return None if None in costs else sum(filter(None, costs), 0.0)


def _move(
    fleet: Fleet, failovers: Failovers, record: Record[Any], loop: Loop
) -> tuple[Move, Models]:
    """Compares Handles and not settings, since a failover may divert the loop before or after."""
    menu, due = loop.menu(fleet), loop.due(fleet)
    setting = replace(loop.setting, **setting_fields(menu, loop.own, loop.setting.chosen, due))
    # A failover that is given a person's terms is one no longer.
    others = tuple(it for it in failovers.active if it.diversion.name != record.subject)
    before, after = (
        diverted(handle_of(loop.basis, replace(record, subject="", data=event)), in_force)
        for event, in_force in ((loop.setting, failovers), (setting, Failovers(active=others)))
    )
    keeps_model = model_text(after) == model_text(before)
    smaller = after.model is not None and after.model.has_smaller_window_than(before.model)
    lost, diff = _mode_change(menu, before.mode, after.mode)
    move = Move(
        loops=1,
        before=_parts(before),
        after=_parts(after),
        effort_adjusted=effective_selection(menu, loop.own, due).effort_adjusted,
        smaller_window=smaller,
        against_failover=None if keeps_model else defied_by(after, failovers),
        lost_tools=lost,
        diff=diff,
    )
    return move, (before.model, after.model)


@lru_cache(maxsize=256)
def _mode_change(menu: Menu, before: str, after: str) -> tuple[tuple[str, ...], str | None]:
    old, new = menu.definition.mode(before), menu.definition.mode(after)
    assert old and new
    return lost_tools(old, new), instructions_diff(old, new)[:_DIFF] or None


def _parts(handle: Handle) -> Parts:
    return Parts(mode=handle.mode, model=model_text(handle), effort=handle.effort)
