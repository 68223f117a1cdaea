"""How far each failover has come. It changes no loop, so only open turns can be behind it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from ...domain.diversion import diverted, is_handed_over
from ...events.loop import Revision
from ...events.override import OverrideReport
from ...projections.live.groups import TurnGroup
from .shelver import Shelver
from .view_reader import ViewReader

Behind = dict[str, list[TurnGroup]]  # by the failover's name


class FailoverProgress(ViewReader):
    async def behind(self) -> Behind:
        """The turns that a failover has yet to move, or that still run under one that has ended."""
        journal, found = self.journal, defaultdict[str, list[TurnGroup]](list)
        if not journal.failovers.now.position:
            return found
        await self.turns.tail.caught_up()
        groups = await Shelver(journal, self.turns).grouped()
        targets = {it.diversion.name: it.diversion.model for it in journal.failovers.now.active}
        for group in (it for it in groups if it.turns):
            wanted = diverted(group.handle, journal.failovers.now)
            for turns in group.turns.values():
                by, chose_model = turns.example.diverted_by, turns.example.chose_model
                if by and by.kind == "override" and by.name not in targets:
                    found[by.name].append(turns)
                elif by and targets.get(by.name) == by.model:
                    continue
                elif wanted.failover and is_handed_over(turns.runs_on, chose_model, wanted):
                    found[wanted.failover].append(turns)
        return found

    async def diverted(self) -> Counter[str | None]:
        """Counts the loops that each failover diverts, those that rest or are on trial included."""
        journal, found = self.journal, Counter[str | None]()
        awake = [(it.handle, len(it.labels)) for it in await Shelver(journal, self.turns).grouped()]
        resting = [(it.handle, count) for it, count in journal.replayed.resting.shapes()]
        for handle, count in awake + resting:
            found[diverted(replace(handle, id=""), journal.failovers.now).failover] += count
        return found

    def counted(self, report: OverrideReport, behind: Behind) -> OverrideReport:
        """Fills in a failover's counts. It applies at once to every loop of its revisions."""
        if not report.evidence or report.sweeping:  # 0.2.0's is taken off loop by loop
            return report
        turns = behind.get(report.name, ())
        in_turn, lapsed = (_count_loops(turns, has_lapsed) for has_lapsed in (False, True))
        name, numbers = report.select.definition or "", report.select.revisions * report.active
        loops = sum(
            self.journal.census.by_revision[Revision(name=name, revision=n)] for n in numbers
        )
        adopted = 0 if report.awaited else max(loops - in_turn, 0)
        return replace(
            report, matched=loops, applied=loops, adopted=adopted, in_turn=in_turn, lapsed=lapsed
        )


def _count_loops(turns: Iterable[TurnGroup], lapsed: bool) -> int:
    """A loop may have turns in several groups. The largest is left out of the union, for speed."""
    *others, largest = sorted((it.by_loop for it in turns if it.lapsed == lapsed), key=len) or [{}]
    return len(largest) + len(set[str]().union(*others).difference(largest))
