"""Packs a loop into some 200 bytes, apart from its shape, which many loops have in common."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from ...domain.loop import Loop
from ...events.loop import Basis, Handle, Interrupted, Started
from ...events.record import TYPES, Record, decode_record, encode
from ...events.value import EMPTY, fields_of
from ..handle import handle_of
from .replayed import Replayed
from .turning_points import TurningPoints

# The fields of a record that differ from loop to loop, each with the value that a shape gives it.
_BLANK: dict[str, Any] = {
    **dict.fromkeys(("id", "subject", "actor", "commandid", "commandhash"), ""),
    **dict.fromkeys(("reason", "prev", "traceparent", "tracestate")),
    "time": datetime.fromtimestamp(0, UTC),
    "version": 0,
}


class _Labelled(Struct, array_like=True, gc=False):
    labels: dict[str, str]


class _Own(_Labelled):
    time: datetime
    texts: list[Any]  # the digest, and then the record's own, each through `_short`
    interrupted: tuple[str, ...]
    positions: bytes
    commands: bytes
    basis_versions: tuple[int, ...]
    basis_size: int
    started_at: float
    turned_at: float | None
    handover_version: int
    turning_points: list[bytes] | None


_TEXTS = "actor", "commandid", "commandhash", "reason", "prev", "traceparent", "tracestate"
_decode_labels = msgpack.Decoder(_Labelled).decode
_decode_own = msgpack.Decoder(_Own).decode


Fields = tuple[str, bytes, bytes]  # those of a `Packed`


class Packed(NamedTuple):
    name: str
    shape: bytes  # the lines of a start and of the latest record, less all that is in `own`
    own: bytes

    @property
    def labels(self) -> Mapping[str, str]:
        return _decode_labels(self.own).labels

    @property
    def basis(self) -> Basis:
        """The loop's last start or redefinition, without its labels."""
        basis: Basis = _records_of(self.shape)[0].data
        return basis

    @property
    def handle(self) -> Handle:
        """The loop's Handle, without what is its own, such as its name and labels."""
        return handle_of(self.basis, _records_of(self.shape)[-1])


class OfOneShape(NamedTuple):
    shape: bytes
    own: dict[str, bytes]  # by the loop's name

    @property
    def definition(self) -> str:
        return Packed("", self.shape, b"").basis.definition.name

    def packed(self, name: str) -> Packed:
        return Packed(name, self.shape, self.own[name])

    def labels_of(self, name: str) -> Mapping[str, str]:
        return _decode_labels(self.own[name]).labels


def by_shape(loops: Iterable[Fields]) -> list[OfOneShape]:
    found = defaultdict[bytes, dict[str, bytes]](dict)
    for name, shape, own in loops:
        found[shape][name] = own
    return [*starmap(OfOneShape, found.items())]


def pack(loop: Replayed[Loop]) -> Packed:
    latest, basis, points = loop.latest, loop.aggregate.basis, loop.turning_points
    event, interrupted = latest.data, tuple[str, ...]()
    if isinstance(event, Basis):
        event = replace(event, labels=EMPTY)
    elif isinstance(event, Interrupted):
        event, interrupted = replace(event, turns=()), event.turns
    records = [replace(latest, **_BLANK, data=event)]
    if latest.version > 1:  # a made-up start gives the aggregate its basis
        start = replace(Started(**fields_of(basis, Basis)), labels=EMPTY)
        records.insert(0, replace(records[0], type=TYPES[Started], data=start))
    own = _Own(
        basis.labels,  # type: ignore[arg-type]
        latest.time,
        [_short(loop.digest), *(_short(getattr(latest, field)) for field in _TEXTS)],
        interrupted,
        loop.positions.tobytes(),
        bytes(loop.commands),
        loop.basis_versions,
        loop.basis_size,
        loop.started_at,
        loop.turned_at,
        loop.aggregate.handover_version,
        points.save() if points else None,
    )
    return Packed(latest.subject, b"\n".join(map(encode, records)), msgpack.encode(own))


def unpack(packed: Packed) -> Replayed[Loop]:
    own, loop, aggregate = _decode_own(packed.own), Replayed[Loop](), None
    loop.digest, *texts = (text.hex() if type(text) is bytes else text for text in own.texts)
    loop.positions, loop.commands = array("Q", own.positions), bytearray(own.commands)
    loop.basis_versions, loop.basis_size = own.basis_versions, own.basis_size
    loop.started_at, loop.turned_at = own.started_at, own.turned_at
    loop.turning_points = TurningPoints(own.turning_points) if own.turning_points else None
    fields = dict(zip(_TEXTS, texts, strict=True), subject=packed.name, time=own.time)
    records = _records_of(packed.shape)
    for version, record in enumerate(records, len(loop.positions) - len(records) + 1):
        event, id = record.data, f"loop.{packed.name}.{version}"
        if isinstance(event, Basis):
            event = replace(event, labels=own.labels)
        elif isinstance(event, Interrupted):
            event = replace(event, turns=own.interrupted)
        loop.latest = replace(record, **fields, id=id, version=version, data=event)
        loop.aggregate = aggregate = Loop.replay(aggregate, loop.latest)
    if own.handover_version:
        loop.aggregate.handover_version = own.handover_version
    return loop


@lru_cache(maxsize=1024)
def _records_of(shape: bytes) -> list[Record[Any]]:
    return [*map(decode_record, shape.split(b"\n"))]


def _short(text: str | None) -> str | bytes | None:
    """Halves hexadecimal text, such as a hash, by giving its bytes."""
    if text and not text.strip("0123456789abcdef") and len(text) % 2 == 0:
        return bytes.fromhex(text)
    return text
