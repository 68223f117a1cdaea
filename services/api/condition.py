"""A replica's health checks, which decide whether it may answer requests."""

import logging
import secrets
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from ...events.errors import JOURNAL_DAMAGED, Problem
from ...events.replies import Finding, ReplicaStatus
from ...transport.link import Link
from ...wording import canaries
from ..jetstream.clock import now, skew
from ..state.canaries import Canaries
from ..state.limit_reports import LimitReports
from ..state.model_reports import ModelReports
from ..state.view_reader import ViewReader
from ..telemetry.logs import log

_FRESH_WITHIN = 3.0  # seconds
_SKEW = 2.0
_LEVELS = {"warning": logging.WARNING, "problem": logging.ERROR}


@dataclass
class Condition(ViewReader):
    link: Link
    models: ModelReports
    limits: LimitReports
    canaries: Canaries

    def __post_init__(self) -> None:
        self.name = f"{socket.gethostname()}/{secrets.token_hex(2)}"
        self.serving = False  # true once it has caught up, until it is told to stop
        self._tails = self.journal.tail, self.turns.tail
        self._logged: set[str] = set()

    @property
    def lasting_obstacle(self) -> Problem | None:
        """The problem, if any, that keeps this replica from answering until a person acts."""
        if damage := self.journal.tail.damage:
            return Problem(kind="unavailable", message=damage, cause=JOURNAL_DAMAGED)
        if newer := self.journal.tail.newer_type or self.turns.tail.newer_type:
            message = (
                f"a newer release has written a record of the type {newer}; upgrade this replica"
            )
            return Problem(kind="unavailable", message=message, cause="upgrade_needed")
        return None

    @property
    def obstacle(self) -> Problem | None:
        """The problem, if any, that keeps this replica from answering now."""
        if trouble := self.journal.tail.leader.trouble:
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
        turns = self.turns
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
            up_since=self.turns.uptime.since,
        )

    def log_changes(self) -> None:
        """Logs each finding once when it appears, and once when it is resolved."""
        if not self.link.nats.is_connected:
            return  # the link has logged the outage, which causes every other finding
        found = {finding.check: finding for finding in self._findings()}
        for check in found.keys() - self._logged:
            result = found[check].result
            log.log(_LEVELS[result], result, check=check, detail=found[check].detail)
        for check in self._logged - found.keys():
            log.info("resolved", check=check)
        self._logged = {*found}

    def _findings(self) -> Iterator[Finding]:
        if not self.link.nats.is_connected:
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
        yield from self.turns.storage.findings()
        yield from self.models.findings()
        yield from self.limits.findings()
        for definition, comparison in self.canaries.comparisons().items() if self.serving else ():
            yield from canaries.findings(definition, comparison, now())
        if corrupt := next(iter(self.journal.corrupt.values()), None):
            yield Finding("records", "problem", corrupt.message)
        if abs(off := skew()) > _SKEW:
            detail = (
                f"its clock is {abs(off):,.0f} s {'ahead of' if off > 0 else 'behind'} NATS's. It "
                "goes by NATS's, so only the times in its log are wrong"
            )
            yield Finding("clock", "warning", detail)
