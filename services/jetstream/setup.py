"""The streams' settings: what we create, and what we refuse to run on."""

import re
from contextlib import suppress
from time import monotonic
from typing import Any
from uuid import uuid4

from ...events import limits
from ...events.errors import LoopsteerError, Unavailable
from ...events.subjects import Subjects
from ...transport.link import Link, NoResponders
from ...transport.retry import retry
from .stream import (
    NAME_IN_USE,
    NANOSECONDS,
    NOT_FOUND,
    TRANSIENT,
    ApiError,
    Stream,
    StreamInfo,
    code_of,
)

OLDEST_SERVER = (2, 10, 23)  # older ones can lose a stream in a crash, or let two writers both win
_BATCHES_SINCE = (2, 15)  # 2.12 has them, but the fault suite has run on none before this
RESTORING = "loopsteer: restore in progress"

_ELECTION_TIMEOUT = 20.0  # seconds to wait for a cluster that has no leader yet
NO_JETSTREAM = (10039, 10076)
_TEMPORARY = (None, NAME_IN_USE, NOT_FOUND, 10008, 10005)  # the last two come during an election
_JOURNAL_SHARE = 0.25  # of `--max-bytes`; turn records far outnumber the journal's
_ACCOUNT_LIMITS = {
    10113: "this account has max_bytes_required; pass --max-bytes, as in --max-bytes 10GB",
    10122: "its size is past the account's disk_max_stream_bytes; lower --max-bytes",
    10047: "its size is past the account's max_file or the server's max_file_store; "
    "lower --max-bytes",
    10027: "the account is at its max_streams, and loopsteer needs two",
}
_IDENTITY = re.compile(r"loopsteer ([0-9a-f]{32})")

# Each setting that must hold, with the value that the server means when it leaves one out.
_KEEPS_RECORDS: dict[str, tuple[Any, Any]] = {
    "retention": ("limits", "limits"),
    "storage": ("file", "file"),
    "max_age": (0, 0),
    "max_msgs": (-1, -1),
    "max_msgs_per_subject": (-1, -1),
    "max_msg_size": (-1, -1),
    "deny_delete": (True, False),
    "deny_purge": (True, False),
    "allow_rollup_hdrs": (False, False),
    "allow_msg_ttl": (False, False),
    "persist_mode": ("default", "default"),
    "no_ack": (False, False),
    "sealed": (False, False),
    "allow_msg_counter": (False, False),
    "allow_msg_schedules": (False, False),
    "first_seq": (0, 0),
    "mirror": (None, None),
    "subject_transform": (None, None),
    "sources": (None, None),
}
_BASE = {"storage": "file", "discard": "new", "deny_delete": True, "deny_purge": True}


class CannotServe(LoopsteerError):
    """The server or a stream is unfit. The message says how to mend it."""

    def __init__(self, message: str) -> None:
        super().__init__("cannot_serve", message)


def new_identity() -> str:
    return f"loopsteer {uuid4().hex}"


def identity_of(info: StreamInfo) -> str:
    """Returns the id in the stream's description. A restore gives the stream a new one."""
    found = _IDENTITY.match(info.config.get("description", ""))
    return found[1] if found else info.created


def journal_config(subjects: Subjects, replicas: int) -> dict[str, Any]:
    return _BASE | {
        "name": subjects.journal_stream,
        "description": new_identity(),
        "subjects": [subjects.journal()],
        "republish": {"src": subjects.journal(), "dest": subjects.events()},
        "num_replicas": replicas,
    }


def turns_config(subjects: Subjects, replicas: int) -> dict[str, Any]:
    return _BASE | {
        "name": subjects.turns_stream,
        "description": new_identity(),
        "subjects": [subjects.turns()],
        "num_replicas": replicas,
    }


def sized(config: dict[str, Any], max_bytes: int | None) -> dict[str, Any]:
    """Adds the stream's share of `--max-bytes` to its config. A mirror gets the journal's."""
    if max_bytes is None:
        return config
    share = 1 - _JOURNAL_SHARE if is_turns(config) else _JOURNAL_SHARE
    return config | {"max_bytes": int(max_bytes * share)}


def mirror_config(subjects: Subjects, replicas: int, across_accounts: bool) -> dict[str, Any]:
    source: dict[str, Any] = {"name": subjects.journal_stream}
    if across_accounts:
        source["external"] = {"api": "$JS.journal.API", "deliver": "loopsteer-mirror"}
    return _BASE | {"name": subjects.mirror_stream, "mirror": source, "num_replicas": replicas}


def _version(link: Link) -> tuple[int, ...]:
    version = link.nats.connected_server_version
    return version.major or 0, version.minor or 0, version.patch or 0


def server_version(link: Link) -> str:
    return ".".join(map(str, _version(link)))


def server_fault(link: Link) -> str | None:
    if _version(link) < OLDEST_SERVER:
        return (
            f"nats-server {server_version(link)} can lose acknowledged writes; "
            "upgrade to 2.10.23 or newer"
        )
    if link.nats.max_payload < limits.MESSAGE:
        return "the max_payload of the server or the account is under 1MB; raise it to 1MB"
    return None


def is_turns(config: dict[str, Any]) -> bool:
    return ".turns." in "".join(config.get("subjects", ()))


def stream_fault(info: StreamInfo, wanted: dict[str, Any], restoring: bool = False) -> str | None:
    config = info.config
    if config.get("description") == RESTORING and not restoring:
        return f"a restore into {config['name']} has not finished; run `loopsteer restore` again"
    wrong = {
        name: right
        for name, (right, unset) in _KEEPS_RECORDS.items()
        if config.get(name, unset) != right and not (is_turns(wanted) and name == "max_age")
    }
    if config["max_bytes"] > 0 and config["discard"] != "new":
        wrong["discard"] = "new"  # or a full stream would drop its oldest records
    if config.get("subjects") != wanted["subjects"]:
        wrong["subjects"] = wanted["subjects"]
    if config.get("republish") != wanted.get("republish"):
        wrong["republish"] = wanted.get("republish")
    if wrong:
        mend = ", ".join(f"{name} to {right}" for name, right in wrong.items())
        return f"the stream {config['name']} could drop or hide records; set {mend}"
    return None


async def open_stream(link: Link, config: dict[str, Any]) -> tuple[Stream, StreamInfo]:
    """Opens the stream, and creates it first if it is missing. Changes no existing stream."""
    stream, began = Stream(link, config["name"]), monotonic()

    async def open_or_create() -> StreamInfo:
        try:
            return await stream.info()
        except ApiError as error:
            if error.code != NOT_FOUND:
                raise
        await stream.call("STREAM.CREATE.{}", config, StreamInfo, 5.0)
        return await stream.info()

    def is_hopeless(error: Exception) -> bool:
        timeout = 1 if isinstance(error, NoResponders) else _ELECTION_TIMEOUT
        return code_of(error) not in _TEMPORARY or monotonic() - began > timeout

    try:
        return stream, await retry(open_or_create, TRANSIENT, is_hopeless)
    except TRANSIENT as error:
        if code_of(error) in NO_JETSTREAM or isinstance(error, NoResponders):
            message = (
                f"NATS at {link.endpoint.address} has no JetStream for this user; "
                "start nats-server with -js, or check --js-domain"
            )
        elif code_of(error) in _TEMPORARY:
            message = (
                f"JetStream is not ready ({_why(error)}); start the NATS nodes that are down, "
                "and restart any that runs but has not joined the cluster"
            )
        else:
            raise CannotServe(f"cannot create the stream {stream.name}: {_why(error)}") from None
        raise Unavailable("unavailable", message) from None


async def update_stream(stream: Stream, info: StreamInfo, **changes: Any) -> StreamInfo:
    try:
        return await stream.call("STREAM.UPDATE.{}", info.config | changes, StreamInfo, 10.0)
    except TRANSIENT as error:
        raise CannotServe(f"cannot update the stream {stream.name}: {_why(error)}") from None


def _why(error: Exception) -> str:
    return _ACCOUNT_LIMITS.get(code_of(error) or 0) or str(error) or "no answer"


async def _resize(stream: Stream, info: StreamInfo, wanted: dict[str, Any]) -> StreamInfo:
    size = wanted.get("max_bytes", info.config["max_bytes"])
    if size == info.config["max_bytes"]:
        return info
    # NATS drops the oldest records to fit a smaller size, and the stream is still growing.
    if not 0 < info.config["max_bytes"] < size and info.state.bytes > size / 2:
        raise CannotServe(
            f"--max-bytes would leave the stream {stream.name} {size:,} bytes, and it holds "
            f"{info.state.bytes:,}; a limit is lowered only to twice what is stored"
        )
    return await update_stream(stream, info, max_bytes=size, discard="new")


async def prepare(
    link: Link,
    subjects: Subjects,
    replicas: int,
    turn_retention: float | None,
    max_bytes: int | None,
) -> tuple[Stream, Stream]:
    """Opens, checks and configures the journal and the turns stream. A retention of 0 keeps all."""
    journal, _ = await _prepare_one(link, sized(journal_config(subjects, replicas), max_bytes))
    turns, info = await _prepare_one(link, sized(turns_config(subjects, replicas), max_bytes))
    age = info.config["max_age"] if turn_retention is None else int(turn_retention * NANOSECONDS)
    if age != info.config["max_age"]:
        await update_stream(turns, info, max_age=age)
    return journal, turns


async def _prepare_one(link: Link, wanted: dict[str, Any]) -> tuple[Stream, StreamInfo]:
    stream, info = await open_stream(link, wanted)
    if fault := stream_fault(info, wanted) or _too_few_replicas(info, wanted["num_replicas"]):
        raise CannotServe(fault)
    info = await _resize(stream, info, wanted)
    can_batch = _version(link) >= _BATCHES_SINCE and info.config["num_replicas"] == 1
    if can_batch and not info.config.get("allow_atomic"):
        with suppress(CannotServe):  # we work without batches too, only more slowly
            info = await update_stream(stream, info, allow_atomic=True)
    return stream, info


def _too_few_replicas(info: StreamInfo, wanted: int) -> str | None:
    name, found = info.config["name"], info.config["num_replicas"]
    if found < wanted:
        return (
            f"the stream {name} has {found} of {wanted} replicas; "
            f"run `nats stream edit {name} --replicas {wanted}`"
        )
    return None
