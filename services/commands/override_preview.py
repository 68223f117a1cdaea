"""What an override's record would do, were it journalled: the answer to a dry run."""

import asyncio
import sys
from collections import Counter
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...domain.effective import effective_selection
from ...domain.fleet import Fleet
from ...domain.loop import Loop
from ...domain.sweep import Mark
from ...events.errors import ChangeError
from ...events.loop import Selection
from ...events.override import Move, Parts
from ...events.record import Record
from ...events.replies import OverrideDone
from ...projections.history import model_text
from ..state.journal_view import JournalView
from ..state.override_progress import OverrideProgress, Tally
from ..state.paging import fitting

_MOVES_SHOWN = 200


async def preview(
    journal: JournalView, progress: OverrideProgress, record: Record[Any], changed: bool
) -> OverrideDone:
    fleet, name, tally, moves = (
        journal.fleet.supposing(record),
        record.subject,
        Tally(),
        Counter[Move](),
    )
    for number, loop in enumerate(journal.names("loop"), 1):
        if number % 200 == 0:
            await asyncio.sleep(0)  # let single commands through
        tally.put(loop, marks := await progress.marks_of(fleet, loop))
        if not marks.isdisjoint({(name, Mark.MOVING), (name, Mark.CARRIED)}):
            with suppress(ChangeError):  # its revision is corrupt
                moves[_move(fleet, journal.loop(loop).aggregate)] += 1
    shown = (replace(move, loops=loops) for move, loops in moves.most_common())
    return OverrideDone(
        changed=changed,
        override=tally.report(record),
        moves=fitting(shown, _MOVES_SHOWN, share=0.4)[0],
        refusals=fitting(progress.refusals(fleet, tally, name), sys.maxsize, share=0.4)[0],
    )


def _move(fleet: Fleet, loop: Loop) -> Move:
    menu, before = loop.menu(fleet), loop.setting
    after, _, adjusted = effective_selection(menu, loop.own, loop.due(fleet))
    smaller = after.model is not None and after.model.has_smaller_window_than(before.model)
    return Move(
        loops=1,
        before=_parts(before),
        after=_parts(after),
        effort_adjusted=adjusted,
        smaller_window=smaller,
    )


def _parts(selection: Selection) -> Parts:
    return Parts(mode=selection.mode, model=model_text(selection), effort=selection.effort)
