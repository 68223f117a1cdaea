"""Brings one receiver its notices, in order, and decides when to try again or to give up."""

import asyncio
import logging
from datetime import UTC, datetime
from time import monotonic
from typing import Any

from msgspec.structs import replace
from nats.aio.msg import Msg
from prometheus_client import Counter

from ...events.record import Record, UnreadableRecord, decode_record
from ..telemetry.logs import log
from .choice import Choice
from .consumers import ACK_WAIT, Consumer, GivenUp, Notes
from .incidents import Incident, incident_of, is_end
from .receiver import NotDelivered, Receiver

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0  # seconds between attempts
_LEVELS = {"delivered": logging.INFO, "not_delivered": logging.WARNING, "given_up": logging.ERROR}


class Courier:
    def __init__(
        self, receiver: Receiver, consumer: Consumer, choice: Choice, attempts: Counter
    ) -> None:
        self.receiver, self.consumer, self._choice = receiver, consumer, choice
        self._attempts = {outcome: attempts.labels(receiver.name, outcome) for outcome in _LEVELS}
        self._failure: tuple[int, float] | None = None  # the last one's position and retry_for
        self._failing_since = 0.0

    async def deliver(self, message: Msg) -> None:
        holding = asyncio.create_task(_hold(message))
        try:
            await self._deliver(message, decode_record(message.data))
        except UnreadableRecord as error:
            log.error("unreadable record", **self._fields(message, str(error)))
        except Exception as error:  # FastStream would drop it in silence
            failure, earlier = _failure_of(error), min(message.metadata.num_delivered - 1, 8)
            self._report("not_delivered", message, str(failure))
            await message.nak(max(min(_FIRST_PAUSE * 2**earlier, _LONGEST_PAUSE), failure.wait))
            return
        finally:
            holding.cancel()
        await message.ack()

    async def _deliver(self, message: Msg, record: Record[Any]) -> None:
        if record.kind != "override" and record not in self._choice:
            return
        before = await self.consumer.notes()
        notes = replace(before, scheme=self.receiver.scheme, failing=None)
        incident = incident_of(record, message.data, notes.incidents.get(record.subject))
        if self._is_due(record, incident):
            try:
                await self.receiver.send(record, message.data, incident)
            except Exception as error:
                notes = self._after_failure(notes, message, _failure_of(error))
                if notes.failing:
                    if notes != before:
                        await self.consumer.keep(notes)
                    raise
            else:
                self._report("delivered", message)
                incident = incident and replace(incident, announced=True)
        if incident:
            incidents = notes.incidents | {record.subject: incident}
            if is_end(record):
                del incidents[record.subject]
            notes = replace(notes, incidents=incidents)
        if notes != before:
            await self.consumer.keep(notes)

    def _is_due(self, record: Record[Any], incident: Incident | None) -> bool:
        if self.receiver.keeps_incidents and incident and incident.announced and is_end(record):
            return True  # always send an incident's end, or the incident stays open for ever
        return record in self._choice and self.receiver.wants(record, incident)

    def _after_failure(self, notes: Notes, message: Msg, failure: NotDelivered) -> Notes:
        """Returns notes that say either that the notice will be retried, or that it is given up."""
        position = message.metadata.sequence.stream
        if self._failure != (position, failure.retry_for):
            self._failure, self._failing_since = (position, failure.retry_for), monotonic()
        if monotonic() - self._failing_since < failure.retry_for:
            return replace(notes, failing=str(failure))
        self._report("given_up", message, str(failure))
        count = notes.given_up.count + 1 if notes.given_up else 1
        return replace(notes, given_up=GivenUp(count, position, str(failure), datetime.now(UTC)))

    def _report(self, outcome: str, message: Msg, detail: str | None = None) -> None:
        self._attempts[outcome].inc()
        log.log(_LEVELS[outcome], outcome.replace("_", " "), **self._fields(message, detail))

    def _fields(self, message: Msg, detail: str | None) -> dict[str, Any]:
        attempt, position = message.metadata.num_delivered, message.metadata.sequence.stream
        fields = {"receiver": self.receiver.name, "position": position, "attempt": attempt}
        return fields | ({"detail": detail} if detail else {})


def _failure_of(error: Exception) -> NotDelivered:
    """Wraps another library's error by its type alone, since its message may quote the URL."""
    return error if isinstance(error, NotDelivered) else NotDelivered(type(error).__name__)


async def _hold(message: Msg) -> None:
    """Keeps NATS from handing the notice out again while a slow receiver has it."""
    while True:
        await asyncio.sleep(ACK_WAIT / 4)
        await message.in_progress()
