"""The failovers in force, now and at any earlier time. A whole outage is a few records."""

from bisect import bisect_right
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import Any

from ...domain.diversion import by_detour
from ...domain.fleet import Fleet
from ...events.diversion import NO_FAILOVERS, ActiveFailover, Diversion, Failovers
from ...events.errors import ChangeError
from ...events.loop import Handle
from ...events.override import FailoverSet, OverrideSet
from ...events.record import Record
from .incidents import Incidents


class FailoverHistory:
    def __init__(self) -> None:
        self.now = NO_FAILOVERS
        self.incidents = Incidents()
        self._active: dict[str, ActiveFailover] = {}  # by name
        self._past: list[tuple[datetime, Failovers]] = []
        self._made: dict[str, Diversion] = {}  # by the id of each record that set one

    def add(self, position: int, record: Record[Any], digest: str, fleet: Fleet) -> None:
        """Takes in a record of an override."""
        name, terms = record.subject, record.data
        if isinstance(terms, OverrideSet) and terms.evidence:
            with suppress(ChangeError):  # its definition is corrupt
                self._active[name] = _active(record, digest, fleet)
                self._made[record.id] = self._active[name].diversion
                self.incidents.add(position, record, self._active[name])
        elif ended := self._active.pop(name, None):
            self.incidents.add(position, record, ended)
        else:
            return
        self.now = Failovers(position=position, active=(*self._active.values(),))
        # What an earlier release did to each loop is in that loop's own records.
        if isinstance(terms, FailoverSet) or self._past:
            time = max(record.time, self._past[-1][0]) if self._past else record.time
            self._past.append((time, self.now))

    def at(self, moment: datetime) -> Failovers:
        after = bisect_right(self._past, moment, key=itemgetter(0))
        return self._past[after - 1][1] if after else NO_FAILOVERS

    def holds(self, named: Diversion, handle: Handle) -> bool:
        """Whether a failover's record could have diverted this Handle as a client says."""
        made = self._made.get(named.record)
        return made is not None and named == by_detour(made, handle)


def _active(record: Record[OverrideSet], digest: str, fleet: Fleet) -> ActiveFailover:
    terms, select = record.data, record.data.select
    name, revision = select.definition or "", min(select.revisions, default=None)
    failed = fleet.menu(fleet.definition(name, revision)[0], None).alias(terms.when_model or "")
    diversion = Diversion(
        record=record.id,
        record_hash=digest,
        model=terms.set.model or "",
        instead_of=terms.when_model,
        percent=select.percent,
    )
    return ActiveFailover(
        diversion=diversion,
        definition=name,
        revisions=select.revisions,
        served_at=failed.served_at,
        but=select.but,
    )
