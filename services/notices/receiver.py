"""Where notices go. A URL is often a secret, so no part of it but its scheme is ever shown."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ...events.record import Record, digest
from .consumers import CONSUMER_PREFIX
from .incidents import Incident

TIMEOUT = 30.0  # seconds for a receiver to answer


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
