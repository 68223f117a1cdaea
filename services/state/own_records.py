"""Records that this replica has just sent, which need no decoding when they come back."""

from typing import Any

from ...events import limits
from ...events.record import Record, decode_record

_MOST, _LARGEST = 4096, 4 * limits.KIB


class OwnRecords:
    def __init__(self) -> None:
        self._sent: dict[bytes, Record[Any]] = {}

    def expect(self, record: Record[Any], stored: bytes) -> None:
        if len(self._sent) >= _MOST:
            self._sent.clear()  # those that NATS refused never come
        if len(stored) <= _LARGEST:
            self._sent[stored] = record

    def decode(self, stored: bytes) -> Record[Any]:
        return self._sent.pop(stored, None) or decode_record(stored)
