"""How far each failover has come. It changes no loop, so only open turns can be behind it."""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from ...domain.diversion import is_handed_over
from ...domain.loop import Loop
from ...domain.turn import Turn
from ...events.errors import ChangeError
from ...events.loop import Revision
from ...events.override import OverrideReport
from ...projections.live.replayed import Replayed
from .ticks import yielding
from .view_reader import ViewReader

Behind = dict[str, list[Turn]]  # by the failover's name


class FailoverProgress(ViewReader):
    async def behind(self) -> Behind:
        """The turns that a failover has yet to move, or that still run under one that has ended."""
        journal, book, found = self.journal, self.turns.book, defaultdict[str, list[Turn]](list)
        if not journal.failovers.now.position:
            return found
        await self.turns.tail.caught_up()
        active = journal.failovers.now.active
        targets = {it.diversion.name: it.diversion.model for it in active}
        failing = {it.definition for it in active}
        keys = [key for lease in book.leases() for key in (*lease.open, *lease.lapsed)]
        async for key in yielding(keys):
            if (turn := book.find(*key)) is None or turn.latest.chose_model:
                continue
            by = turn.latest.diverted_by
            if by and by.kind == "override" and by.name not in targets:
                found[by.name].append(turn)
            elif targets and not (by and targets.get(by.name) == by.model):
                loop = journal.sound_loop(key[0])
                may_move = loop and loop.aggregate.basis.definition.name in failing
                if loop and may_move and (name := await self._moving(loop, turn)):
                    found[name].append(turn)
        return found

    async def _moving(self, loop: Replayed[Loop], turn: Turn) -> str | None:
        """The name of the failover that hands this turn over, if one does."""
        if (wanted := self.journal.current(loop)).failover:
            with suppress(ChangeError):  # the journal has lost what it pinned
                runs_on = await self.journal.past.pinned_by(loop, turn.latest)
                return wanted.failover if is_handed_over(runs_on, False, wanted) else None
        return None

    def counted(self, report: OverrideReport, behind: Behind) -> OverrideReport:
        """Fills in a failover's counts. It applies at once to every loop of its revisions."""
        if not report.evidence or report.sweeping:  # 0.2.0's is taken off loop by loop
            return report
        turns = behind.get(report.name, ())
        in_turn = len({turn.last.subject for turn in turns if turn.is_open})
        lapsed = len({turn.last.subject for turn in turns if turn.lapsed})
        name, numbers = report.select.definition or "", report.select.revisions * report.active
        loops = sum(
            self.journal.census.by_revision[Revision(name=name, revision=n)] for n in numbers
        )
        adopted = 0 if report.awaited else max(loops - in_turn, 0)
        return replace(
            report, matched=loops, applied=loops, adopted=adopted, in_turn=in_turn, lapsed=lapsed
        )
