"""A replica's health checks, which decide whether it may answer requests."""

import logging
import secrets
import socket
from collections.abc import Iterator
from time import monotonic

from ...events.errors import JOURNAL_DAMAGED, Problem
from ...events.replies import Finding, ReplicaStatus
from ...transport.link import Link
from ..jetstream.clock import skew
from ..state.journal_view import JournalView
from ..state.model_reports import ModelReports
from ..state.turns_view import TurnsView

log = logging.getLogger("loopsteer")

_FRESH_WITHIN = 3.0  # seconds
_SKEW = 2.0
_LEVELS = {"warning": logging.WARNING, "problem": logging.ERROR}


class Condition:
    def __init__(
        self, link: Link, journal: JournalView, turns: TurnsView, models: ModelReports
    ) -> None:
        self.name = f"{socket.gethostname()}/{secrets.token_hex(2)}"
        self.serving = False  # true once it has caught up, until it is told to stop
        self.uptime = turns.uptime
        self._link = link
        self._journal = journal
        self._turns = turns
        self._models = models
        self._tails = journal.tail, turns.tail
        self._logged: set[str] = set()

    @property
    def lasting_obstacle(self) -> Problem | None:
        """The problem, if any, that keeps this replica from answering until a person acts."""
        if damage := self._journal.tail.damage:
            return Problem(kind="unavailable", message=damage, cause=JOURNAL_DAMAGED)
        if newer := self._journal.newer_type or self._turns.newer_type:
            message = (
                f"a newer release has written a record of the type {newer}; upgrade this replica"
            )
            return Problem(kind="unavailable", message=message, cause="upgrade_needed")
        return None

    @property
    def obstacle(self) -> Problem | None:
        """The problem, if any, that keeps this replica from answering now."""
        if trouble := self._journal.tail.leader.trouble:
            return Problem(kind="unavailable", message=trouble)
        return self.lasting_obstacle

    @property
    def out_of_touch(self) -> bool:
        return any(tail.leader.trouble for tail in self._tails)

    @property
    def is_fit(self) -> bool:
        return self.serving and not (self.obstacle or self.out_of_touch)

    @property
    def records_turns(self) -> bool:
        turns = self._turns
        return self.is_fit and turns.storage.turns_fullness < 1 and not turns.stream.failure

    def not_ready(self) -> str | None:
        """Returns why /readyz fails, or None. A corrupt record stops only its own aggregate."""
        for finding in self._findings():
            if finding.result == "problem" and finding.check != "records":
                return finding.detail
        if not self.serving:
            return "starting or stopping"
        for tail in self._tails:
            if monotonic() - tail.fresh_at > _FRESH_WITHIN:
                return f"catching up with the stream {tail.stream.name}"
        return None

    def status(self) -> ReplicaStatus:
        return ReplicaStatus(
            name=self.name,
            serving=self.is_fit,
            findings=tuple(self._findings()),
            up_since=self.uptime.since,
        )

    def log_changes(self) -> None:
        """Logs each finding once when it appears, and once when it is resolved."""
        if not self._link.nats.is_connected:
            return  # the link has logged the outage, which causes every other finding
        found = {finding.check: finding for finding in self._findings()}
        for check in found.keys() - self._logged:
            fields = {"check": check, "detail": found[check].detail}
            log.log(_LEVELS[found[check].result], found[check].result, extra={"fields": fields})
        for check in self._logged - found.keys():
            log.info("resolved", extra={"fields": {"check": check}})
        self._logged = {*found}

    def _findings(self) -> Iterator[Finding]:
        if not self._link.nats.is_connected:
            yield Finding("connection", "problem", "the connection to NATS is lost")
        for tail in self._tails:
            name = tail.stream.name
            if trouble := tail.leader.trouble:
                yield Finding(f"{name} leader", "problem", trouble)
            elif tail.refusal:
                detail = (
                    f"NATS refuses a consumer ({tail.refusal}), so records are read one by "
                    "one; check the account's max_consumers and the stream's consumer_limits"
                )
                yield Finding(f"{name} consumer", "warning", detail)
        if obstacle := self.lasting_obstacle:
            check = "journal" if obstacle.cause == JOURNAL_DAMAGED else "release"
            yield Finding(check, "problem", obstacle.message)
        yield from self._turns.storage.findings()
        yield from self._models.findings()
        if corrupt := next(iter(self._journal.corrupt.values()), None):
            yield Finding("records", "problem", corrupt.message)
        if abs(off := skew()) > _SKEW:
            detail = (
                f"its clock is {abs(off):,.0f} s {'ahead of' if off > 0 else 'behind'} NATS's. It "
                "goes by NATS's, so only the times in its log are wrong"
            )
            yield Finding("clock", "warning", detail)
