"""The spend limits in force, and the marks that have been recorded for each."""

from typing import Any

from msgspec.structs import replace

from ...domain.cover import LimitsInForce
from ...domain.teams import Teams
from ...events.diversion import Diversion
from ...events.record import Record
from ...events.spend_limit import (
    SpendLimit,
    SpendLimitSet,
    SpendMark,
    SpendReached,
    SpendTerms,
    Standing,
)
from ...events.team import TeamsSet
from ...events.value import recast


class LimitHistory:
    def __init__(self) -> None:
        self.now = LimitsInForce()
        self._hashes: dict[str, str] = {}  # of every record that set one, by its id
        # By limit and type: the window and dollars of the latest mark, and the loops marked there.
        self._marks: dict[tuple[str, type], tuple[object, set[str]]] = {}

    def add(self, record: Record[Any], digest: str, teams: Teams) -> None:
        name, event = record.subject, record.data
        if isinstance(event, SpendMark):
            loops = self._marked(event, type(event))
            loops.add(event.loop)
            self._marks[name, type(event)] = _round_of(event), loops
        elif isinstance(event, SpendTerms):
            limits = [limit for limit in self.now.by_name.values() if limit.name != name]
            if isinstance(event, SpendLimitSet):
                self._hashes[record.id] = digest
                named = {"name": name, "version": record.version, "record_hash": digest}
                limits.append(recast(event, SpendLimit, **named))
            old = self.now.by_name.get(name)
            if old is None or old.dollars != event.dollars:
                self._marks = {key: it for key, it in self._marks.items() if key[0] != name}
            self.now = LimitsInForce(_confined(limit, teams) for limit in limits)
        elif isinstance(event, TeamsSet):
            self.now = LimitsInForce(_confined(it, teams) for it in self.now.by_name.values())

    def has(self, mark: SpendMark) -> bool:
        """Whether the mark is recorded. A new window, or other dollars, has marks of its own."""
        return mark.loop in self._marked(mark, type(mark))

    def loops_reached(self, like: Standing) -> int:
        """How many loops have reached a limit for each loop, in that window and at that sum."""
        return len(self._marked(like, SpendReached)) if like.loop else 0

    def holds(self, diversion: Diversion) -> bool:
        """Whether the journal has the record that a client names."""
        return self._hashes.get(diversion.record) == diversion.record_hash

    def _marked(self, like: Standing, sort: type) -> set[str]:
        of, loops = self._marks.get((like.limit, sort), (None, set()))
        return loops if of == _round_of(like) else set()


def _confined(limit: SpendLimit, teams: Teams) -> SpendLimit:
    theirs = (teams.by_name[name] for name in limit.select.teams if name in teams.by_name)
    return replace(limit, owned=tuple(pattern for team in theirs for pattern in team.definitions))


def _round_of(standing: Standing) -> object:
    return standing.resets_at, standing.dollars
