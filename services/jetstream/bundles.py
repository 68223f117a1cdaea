"""How the turns stream holds its records: one in a message, or many in a bundle.

A message has a *sequence*, and a record a *position*. The last record of message 7 is at position
7000, and the ones before it count down from there.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex

import msgspec
from msgspec import Raw

from ...events.record import Record, encode
from ...events.subjects import Subjects
from .clock import now
from .stream import Stored

MOST_RECORDS = 1000
BUNDLE, DIRECTORY = "bundle.records", "directory."  # subjects, after `<prefix>.turns.`
SEEN = "Loopsteer-Seen"  # a header: the last sequence that the writer had read when it decided
BUNDLE_TYPE = "loopsteer.turn.bundle.v1"
_SEEN = re.compile(rb"\n%b: (\d+)" % SEEN.encode())


class _Records(msgspec.Struct):
    records: Sequence[Raw]


class _Bundle(msgspec.Struct):
    type: str
    data: _Records


_decode = msgspec.json.Decoder(_Bundle).decode


def last_position(sequence: int) -> int:
    return sequence * MOST_RECORDS


def sequence_of(position: int) -> int:
    return -(-position // MOST_RECORDS)


def filed_under(subject: str) -> str:
    """A subject after `<prefix>.turns.`: a loop, or a kind and a name such as `lease.7f3c`."""
    return subject.split(".", 2)[2]


def pack(subjects: Subjects, records: Sequence[bytes]) -> bytes:
    """A bundle is itself a record, so that an older replica sees that it needs upgrading."""
    bundle = Record(
        specversion="1.0",
        id=token_hex(12),
        source=f"/{subjects.prefix}",
        type=BUNDLE_TYPE,
        subject="bundle",
        time=now(),
        version=0,
        actor="loopsteer",
        commandid="",
        commandhash="",
        data=_Records([*map(Raw, records)]),
    )
    return encode(bundle)


def unpack(message: Stored) -> list[Stored]:
    """The records in a message, each at its position. A damaged bundle counts as one record."""
    name, last = filed_under(message.subject), last_position(message.position)
    if name == BUNDLE:
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            bundle = _decode(message.data)
            if bundle.type == BUNDLE_TYPE and len(records := bundle.data.records) <= MOST_RECORDS:
                return [
                    Stored(position, message.subject, bytes(record), b"", message.time)
                    for position, record in enumerate(records, last - len(records) + 1)
                ]
    elif name.startswith(DIRECTORY):
        return []
    return [Stored(last, message.subject, message.data, b"", message.time)]


def seen_by_writer(message: Stored) -> int | None:
    return int(found[1]) if (found := _SEEN.search(message.headers)) else None
