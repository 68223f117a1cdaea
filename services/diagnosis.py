"""Looks at the streams as an operator would, changing nothing."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from ..client.link import Link, NoAnswer, NotSent
from ..events.errors import ChangeError
from ..events.subjects import Subjects
from .setup import NO_JETSTREAM, RESTORING, journal_config, stream_fault, turns_config
from .stream import NOT_FOUND, ApiError, Stream, StreamInfo

_HIDDEN = "this user has no JetStream; use the service's credentials, or start nats-server with -js"


class StreamsHidden(Exception):
    pass


class Finding(NamedTuple):
    check: str
    problem: str | None
    otherwise: str = ""


async def stream_findings(link: Link, subjects: Subjects) -> AsyncIterator[Finding]:
    for wanted in (journal_config(subjects, 1), turns_config(subjects, 1)):
        name = wanted["name"]
        try:
            info = await Stream(link, name).info()
        except (NotSent, ChangeError):
            raise StreamsHidden(_HIDDEN) from None
        except (ApiError, NoAnswer) as error:
            code = error.code if isinstance(error, ApiError) else None
            if code in NO_JETSTREAM:
                raise StreamsHidden(_HIDDEN) from None
            missing = "there is no such stream; `loopsteer serve` creates it"
            yield Finding(
                name, missing if code == NOT_FOUND else "it has no leader; bring most NATS nodes up"
            )
            continue
        fault = stream_fault(info, wanted, may_expire=name == subjects.turns_stream)
        if info.config.get("description") == RESTORING:
            fault = "a restore has not finished; run `loopsteer restore` again"
        yield Finding(f"{name} settings", fault, f"{info.state.messages:,} records, safely kept")
        copies = info.config["num_replicas"]
        yield Finding(
            f"{name} replicas",
            _replica_fault(info),
            f"{copies}, all current" if copies > 1 else "1, on a single server",
        )


def _replica_fault(info: StreamInfo) -> str | None:
    name, copies = info.config["name"], info.config["num_replicas"]
    if info.cluster.name and copies < 3:
        return (
            f"{copies} on a cluster, so one node's loss stops it; "
            f"run `nats stream edit {name} --replicas 3`"
        )
    if behind := [peer.name for peer in info.cluster.replicas if peer.is_down]:
        return f"{', '.join(behind)} is down or behind; restart it, and check its disk and routes"
    return None
