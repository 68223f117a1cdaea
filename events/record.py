"""A record: one event in a CloudEvents envelope, as one line of JSON."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec.structs import force_setattr, replace

from . import lease, limits, loop, override, proposal, rollout, score, spend_limit, team, turn
from .catalog import CatalogPublished
from .definition import Defined
from .errors import ChangeError, quoted
from .value import Instant, Value

Event = (
    loop.LoopEvent
    | Defined
    | CatalogPublished
    | rollout.RolloutSet
    | override.OverrideEvent
    | team.TeamsSet
    | team.GroupsSet
    | proposal.ProposalEvent
    | proposal.EmergencyDeclared
    | turn.TurnEvent
    | score.Scored
    | lease.LeaseEvent
    | spend_limit.SpendEvent
)
E_co = TypeVar("E_co", covariant=True)

TYPES: dict[type[Event], str] = {
    loop.Started: "loopsteer.loop.started.v1",
    loop.ModeChanged: "loopsteer.loop.mode_changed.v1",
    loop.InferenceChanged: "loopsteer.loop.inference_changed.v1",
    loop.Redefined: "loopsteer.loop.redefined.v1",
    loop.Interrupted: "loopsteer.loop.interrupted.v1",
    loop.OverrideApplied: "loopsteer.loop.override_applied.v1",
    loop.OverrideRemoved: "loopsteer.loop.override_removed.v1",
    loop.Stopping: "loopsteer.loop.stopping.v1",
    loop.Stopped: "loopsteer.loop.stopped.v1",
    Defined: "loopsteer.definition.defined.v1",
    rollout.DefinedWithRollout: "loopsteer.definition.defined.v2",
    rollout.RolloutSet: "loopsteer.rollout.set.v1",
    rollout.RolloutTakenBack: "loopsteer.rollout.set.v2",
    CatalogPublished: "loopsteer.catalog.published.v1",
    override.OverrideSet: "loopsteer.override.set.v2",
    override.FailoverSet: "loopsteer.override.set.v3",
    override.OverrideReverted: "loopsteer.override.reverted.v1",
    override.OverrideExpired: "loopsteer.override.expired.v1",
    team.TeamsSet: "loopsteer.teams.set.v1",
    team.GroupsSet: "loopsteer.identity.set.v1",
    proposal.Proposed: "loopsteer.proposal.proposed.v1",
    proposal.ProposalApproved: "loopsteer.proposal.approved.v1",
    proposal.ProposalRejected: "loopsteer.proposal.rejected.v1",
    proposal.ProposalApplied: "loopsteer.proposal.applied.v1",
    proposal.ProposalFailed: "loopsteer.proposal.failed.v1",
    proposal.EmergencyDeclared: "loopsteer.emergency.declared.v1",
    spend_limit.SpendLimitSet: "loopsteer.spend_limit.set.v1",
    spend_limit.SpendLimitRemoved: "loopsteer.spend_limit.removed.v1",
    spend_limit.SpendWarned: "loopsteer.spend.warned.v1",
    spend_limit.SpendReached: "loopsteer.spend.reached.v1",
    turn.TurnStarted: "loopsteer.turn.started.v2",
    turn.TurnRenewed: "loopsteer.turn.renewed.v1",
    turn.TurnEnded: "loopsteer.turn.ended.v1",
    score.Scored: "loopsteer.score.given.v1",
    lease.LeaseRenewed: "loopsteer.lease.renewed.v1",
    lease.LeaseEnded: "loopsteer.lease.ended.v1",
    spend_limit.LeaseGranted: "loopsteer.lease.granted.v1",
    lease.LeaseSpent: "loopsteer.lease.spent.v1",
}
TURN_KINDS = "turn", "lease", "score"  # whose records are in the turns stream, with no chain
# Types that earlier releases wrote, and that are only read. Each lacks some optional fields.
OLDER_TYPES: dict[str, type[Event]] = {
    "loopsteer.override.set.v1": override.OverrideSet,
    "loopsteer.turn.started.v1": turn.TurnStarted,
}
_CLASSES = {name: event for event, name in TYPES.items()} | OLDER_TYPES
_KINDS = {name: name.split(".")[1] for name in _CLASSES}
_TYPE = re.compile(r"loopsteer\.[a-z_]{1,32}\.[a-z_]{1,64}\.v[1-9][0-9]{0,3}")

TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})(?P<trace_id>[0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
)
CONTENT_TYPE = "application/cloudevents+json"


class NewerEvent(Value, frozen=True):
    """The data of a record whose type a later release added."""


class Record(Value, Generic[E_co], frozen=True, kw_only=True):
    specversion: Literal["1.0"]
    id: str
    source: str
    type: str
    subject: str  # the name of the loop, definition, catalog or override
    time: Instant
    version: int
    actor: str
    reason: str | None = None
    force: bool = False
    team: str | None = None  # whose right was used. Commas separate several.
    proposal: str | None = None
    approved_by: str | None = msgspec.field(default=None, name="approvedby")
    emergency: bool = False
    commandid: str
    commandhash: str
    prev: str | None = None  # the digest of the aggregate's record before this one
    traceparent: str | None = None
    tracestate: str | None = None
    data: E_co

    @property
    def kind(self) -> str:
        """loop, definition, catalog, override, rollout, turn, lease or score."""
        return self.type.split(".")[1]

    @property
    def aggregate(self) -> str:
        return f"{self.kind}.{self.subject}"

    @property
    def filed(self) -> str:
        """The end of the record's subject in a stream. A turn's records go under their loop."""
        return self.subject if self.kind == "turn" else self.aggregate

    @property
    def action(self) -> str:
        """The type's own word, such as `mode_changed`."""
        return self.type.split(".")[2]

    @property
    def is_newer(self) -> bool:
        """Whether the record's type is from a later release, so we may not know all it means."""
        return self.type not in _CLASSES


class UnreadableRecord(ValueError):
    pass


encode = msgspec.json.Encoder().encode
_decode_envelope = msgspec.json.Decoder(Record[msgspec.Raw]).decode
_decode_labels = msgspec.json.Decoder(dict[str, str]).decode
_decode_ids = msgspec.json.Decoder(tuple[str, ...]).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def decode_record(stored: bytes) -> Record[Any]:
    """Decodes a stored record, ignoring unknown fields. For an unknown type, see `is_newer`."""
    if len(stored) > limits.RECORD:
        raise UnreadableRecord("it is larger than any record")
    try:
        record = _decode_envelope(stored)
        if not stored.isascii():
            stored.decode()  # msgspec does not check the text of fields that it skips
        event = _decode_data(record.type, record.data)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise UnreadableRecord(str(error)) from None
    # Pages and exports carry a record's bytes as they are, which only works for one bare line.
    if stored[0] != 0x7B or stored[-1] != 0x7D or 0x0A in stored:
        raise UnreadableRecord("it is not one bare line of JSON")
    force_setattr(record, "data", event)
    # A replica holds a great many records, so equal strings share one object.
    force_setattr(record, "source", _interned(record.source))
    force_setattr(record, "type", _interned(record.type))
    force_setattr(record, "subject", _interned(record.subject))
    force_setattr(record, "actor", _interned(record.actor))
    return record


def _decode_data(type_name: str, data: msgspec.Raw) -> Any:
    """Decodes a record's event. Equal events share one object, which halves a loop's memory."""
    if _KINDS.get(type_name) in TURN_KINDS:
        return _decode_event(type_name, data)
    if type_name in _OWN_FIELDS:
        with suppress(KeyError, msgspec.ValidationError):  # decoding it whole gives a better error
            (name, decode, empty), fields = _OWN_FIELDS[type_name], _decode_fields(data)
            own = decode(fields[name])
            return replace(_shared(type_name, encode(fields | {name: empty})), **{name: own})
    return _shared(type_name, bytes(data))


def _shared(type_name: str, data: bytes) -> Any:
    return (_decode_small if len(data) < 4 * limits.KIB else _decode_large)(type_name, data)


def _decode_event(type_name: str, data: bytes | msgspec.Raw) -> Any:
    if type_name not in _CLASSES:
        return _decode_newer(type_name, data)
    return msgspec.json.decode(data, type=_CLASSES[type_name])


def _decode_newer(type_name: str, data: bytes | msgspec.Raw) -> loop.NewerSetting | NewerEvent:
    if not _TYPE.fullmatch(type_name):
        raise ValueError(f"{quoted(type_name)} is no type of loopsteer's")
    if type_name.startswith("loopsteer.loop."):
        with suppress(msgspec.ValidationError):
            return msgspec.json.decode(data, type=loop.NewerSetting)
    return NewerEvent()


_decode_small = lru_cache(maxsize=4096)(_decode_event)
_decode_large = lru_cache(maxsize=64)(_decode_event)
_interned = lru_cache(maxsize=1024)(lambda text: text)


def _labels(data: msgspec.Raw) -> dict[str, str]:
    return {key: _interned(value) for key, value in _decode_labels(data).items()}


# By type, the one field that differs from loop to loop: its name, its decoder and its empty value.
_LABELS = "labels", _labels, msgspec.Raw(b"{}")
_OWN_FIELDS = {
    TYPES[loop.Started]: _LABELS,
    TYPES[loop.Redefined]: _LABELS,
    TYPES[loop.Interrupted]: ("turns", _decode_ids, msgspec.Raw(b"[]")),
}


def types_named(words: Iterable[str]) -> tuple[str, ...]:
    """The journal's types, as `loop.started`, that words such as `started` or `loop` stand for."""
    known = {
        name.removeprefix("loopsteer.")[:-3] for name in _CLASSES if _KINDS[name] not in TURN_KINDS
    }
    found = set()
    for word in words:
        plain = re.sub(r"^loopsteer\.|\.v\d+$", "", word)
        if not (meant := {name for name in known if plain in (name, *name.split("."))}):
            allowed = sorted({part for name in known for part in name.split(".")})
            message = f"{quoted(word)} is no type of record; the types are {', '.join(allowed)}"
            raise ChangeError("bad_request", message, field="types", allowed=allowed)
        found |= meant
    return tuple(sorted(found))


def digest(stored: bytes) -> str:
    return sha256(stored).hexdigest()
