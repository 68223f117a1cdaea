"""Looks at the streams as an operator would, changing nothing."""

import asyncio
from contextlib import suppress
from typing import Any

from ..client.link import Link, NoAnswer, NotSent
from ..events.errors import ChangeError
from ..events.replies import Finding
from ..events.subjects import Subjects
from .damage import damage_of
from .leader import quorum_fault, silence_fault
from .setup import NO_JETSTREAM, RESTORING, journal_config, stream_fault, turns_config
from .stream import NOT_FOUND, TRANSIENT, ApiError, Stream, StreamInfo

_HIDDEN = "this user has no JetStream; use the service's credentials, or start nats-server with -js"


def finding(check: str, problem: str | None, otherwise: str) -> Finding:
    return Finding(check, "problem" if problem else "ok", problem or otherwise)


async def stream_findings(link: Link, subjects: Subjects) -> list[Finding]:
    journal, turns = await asyncio.gather(
        _findings(link, journal_config(subjects, 1), is_journal=True),
        _findings(link, turns_config(subjects, 1), is_journal=False),
    )
    return [*dict.fromkeys([*journal, *turns])]


async def _findings(link: Link, wanted: dict[str, Any], is_journal: bool) -> list[Finding]:
    stream = Stream(link, name := wanted["name"])
    try:
        info = await stream.info()
    except (NotSent, ChangeError):
        return [Finding("streams", "skipped", _HIDDEN)]
    except (ApiError, NoAnswer) as error:
        code = error.code if isinstance(error, ApiError) else None
        if code in NO_JETSTREAM:
            return [Finding("streams", "skipped", _HIDDEN)]
        new = ". On a new server, `loopsteer serve` creates it" * (code == NOT_FOUND)
        return [Finding(name, "problem", silence_fault(name, error) + new)]
    fault = stream_fault(info, wanted, may_expire=not is_journal)
    if info.config.get("description") == RESTORING:
        fault = "a restore has not finished; run `loopsteer restore` again"
    with suppress(*TRANSIENT):
        fault = fault or (await damage_of(stream, info) if is_journal else None)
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
