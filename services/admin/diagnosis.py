"""Looks at the streams as an operator would, changing nothing."""

import asyncio
from contextlib import suppress
from typing import Any

from ...events.errors import ChangeError
from ...events.replies import Finding
from ...events.subjects import Subjects
from ...transport.link import Link, NotSent
from ..jetstream.journal_tail import damage_of
from ..jetstream.leader import quorum_fault, silence_fault
from ..jetstream.setup import NO_JETSTREAM, is_turns, journal_config, stream_fault, turns_config
from ..jetstream.stream import NOT_FOUND, TRANSIENT, Stream, StreamInfo, code_of

_HIDDEN = "this user has no JetStream; use the service's credentials, or start nats-server with -js"


def finding(check: str, problem: str | None, otherwise: str) -> Finding:
    return Finding(check, "problem" if problem else "ok", problem or otherwise)


async def stream_findings(link: Link, subjects: Subjects) -> list[Finding]:
    journal, turns = await asyncio.gather(
        _findings(link, journal_config(subjects, 1)), _findings(link, turns_config(subjects, 1))
    )
    return [*dict.fromkeys([*journal, *turns])]


async def _findings(link: Link, wanted: dict[str, Any]) -> list[Finding]:
    stream = Stream(link, name := wanted["name"])
    try:
        info = await stream.info()
    except (*TRANSIENT, ChangeError) as error:
        code = code_of(error)
        if isinstance(error, NotSent | ChangeError) or code in NO_JETSTREAM:
            return [Finding("streams", "skipped", _HIDDEN)]
        new = ". On a new server, `loopsteer serve` creates it" * (code == NOT_FOUND)
        return [Finding(name, "problem", silence_fault(name, error) + new)]
    fault = stream_fault(info, wanted)
    with suppress(*TRANSIENT):
        fault = fault or (None if is_turns(wanted) else await damage_of(stream, info))
    copies = info.config["num_replicas"]
    return [
        finding(f"{name} records", fault, f"{info.state.messages:,}, safely kept"),
        finding(
            f"{name} replicas",
            quorum_fault(info) or _replica_fault(info),
            f"{copies}, all current" if copies > 1 else "1, on a single server",
        ),
    ]


def _replica_fault(info: StreamInfo) -> str | None:
    name, copies = info.config["name"], info.config["num_replicas"]
    if info.cluster.name and copies < 3:
        return (
            f"{copies} on a cluster, so one node's loss stops it; "
            f"run `nats stream edit {name} --replicas 3`"
        )
    if behind := [peer.name for peer in info.cluster.replicas if peer.is_down]:
        return f"{', '.join(behind)} is down, cut off or behind; check its routes and its disk"
    return None
