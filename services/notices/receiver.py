"""Where notices go, and how that fails. A URL is often a secret, so only its scheme is shown."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from ...events.record import Record, digest
from ...transport.retry import retry_after
from .consumers import CONSUMER_PREFIX
from .incidents import Incident

TIMEOUT = 30.0  # seconds for a receiver to answer

# Seconds to retry a notice for, by why it fails. Later notices wait until it is given up.
FOR_EVER = math.inf  # the receiver is down or busy
IF_UNCLEAR = 600.0  # the receiver is broken, or this notice breaks it
IF_TURNED_AWAY = 15.0  # the URL or the secret is wrong, unless the receiver is being deployed
IF_REFUSED = 0.0  # the receiver does not want this notice

_LONGEST_WAIT = 3600.0  # that Retry-After can ask for


class Receiver(ABC):
    keeps_incidents: ClassVar[bool] = False  # true of a pager, which must be told when one ends

    def __init__(self, url: str) -> None:
        self.scheme = url.partition(":")[0].lower()
        self.name = CONSUMER_PREFIX + digest(url.encode(errors="surrogateescape"))[:16]

    def wants(self, record: Record[Any], incident: Incident | None) -> bool:
        """True if this receiver should get a record whose type is chosen."""
        return True

    @abstractmethod
    async def send(self, record: Record[Any], stored: bytes, incident: Incident | None) -> None:
        """Sends one record, and raises unless the receiver accepts it."""


class NotDelivered(Exception):
    """A failed attempt, whose message is safe to log. `wait` is the receiver's Retry-After."""

    def __init__(self, why: str, retry_for: float = FOR_EVER, wait: float = 0.0) -> None:
        super().__init__(why)
        self.retry_for, self.wait = retry_for, wait


def answered(status: int, headers: Mapping[str, str]) -> NotDelivered:
    why = f"it answered {status}"
    if (wait := retry_after(headers)) is not None:
        return NotDelivered(why, FOR_EVER, min(wait, _LONGEST_WAIT))
    if status in (407, 408, 425, 429) or status >= 502:
        return NotDelivered(why, FOR_EVER)
    if status >= 500:
        return NotDelivered(why, IF_UNCLEAR)
    if status < 400 or status in (401, 403, 404, 405, 409):
        return NotDelivered(why, IF_TURNED_AWAY)
    return NotDelivered(why, IF_REFUSED)


def unanswered() -> NotDelivered:
    return NotDelivered("it was sent the notice, and did not answer in time", IF_UNCLEAR)
