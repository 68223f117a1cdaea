"""Asks a stream's leader where the stream ends, and ignores a leader that may be deposed."""

import asyncio
from collections.abc import Callable
from time import monotonic

from ...events.errors import ChangeError, listed
from ...transport.link import NoResponders
from .clock import set_clock
from .stream import NOT_FOUND, PAUSE, TRANSIENT, ApiError, Stream, StreamInfo

# Followers hear from their leader every second, and elect another after 4 s of silence. So one
# that has heard from most of them within this many seconds is still the leader.
LEASE = 2.0
_RECHECK_AFTER = 0.5  # seconds in which a leader that was paused learns that it is deposed
_BRING_UP = "bring most NATS nodes up, and check the network between them"


class Leader:
    def __init__(self, stream: Stream, on_doubt: Callable[[], None], keeps_time: bool) -> None:
        self.trusted_at = monotonic()
        self._stream = stream
        self._on_doubt = on_doubt
        self._keeps_time = keeps_time
        self._name, self._losses = "", stream.link.losses
        self._heard_at = float("-inf")
        self._doubt = f"the stream {stream.name} does not answer"

    @property
    def trouble(self) -> str | None:
        """Why no trustworthy answer has come for some seconds, or None if one has."""
        return self._doubt if monotonic() - self.trusted_at > LEASE + 1 else None

    async def ask(self) -> StreamInfo | None:
        """Returns the stream's state, or pauses and returns None if it cannot be trusted."""
        asked_at, losses = monotonic(), self._stream.link.losses
        try:
            info = await self._stream.info()
        except (*TRANSIENT, ChangeError) as error:
            await self._distrust(silence_fault(self._stream.name, error), PAUSE)
            return None
        answered_at = monotonic()
        if fault := quorum_fault(info):
            self._name = ""
            await self._distrust(fault, PAUSE)
            return None
        known = info.cluster.leader == self._name and answered_at - self._heard_at < LEASE
        self._name, self._heard_at = info.cluster.leader, asked_at
        if not known and info.config["num_replicas"] > 1:
            # A node that this leader cannot hear may be the old leader, with its lease unexpired.
            wait = LEASE if _unheard(info) else _RECHECK_AFTER
            await self._distrust(f"the stream {self._stream.name} has a new leader", wait)
            self._heard_at = asked_at + wait
            return None
        if not known or losses != self._losses:
            self._losses = losses
            self._on_doubt()
        if self._keeps_time and info.ts:
            set_clock(info.ts, asked_at, answered_at)
        self.trusted_at, self._doubt = asked_at, f"the stream {self._stream.name} does not answer"
        return info

    async def _distrust(self, why: str, pause: float) -> None:
        self._doubt = why
        self._on_doubt()
        await asyncio.sleep(pause)


def quorum_fault(info: StreamInfo) -> str | None:
    """Describes a missing quorum, if any. A leader that is cut off still answers for 16 s."""
    name, copies = info.config["name"], info.config["num_replicas"]
    if copies == 1:
        return None
    if not info.cluster.leader:
        return f"the stream {name} has no leader, for lack of a quorum; {_BRING_UP}"
    if 1 + len(info.cluster.replicas) - len(_unheard(info)) > copies // 2:
        return None
    return (
        f"{info.cluster.leader} leads the stream {name} without a quorum: it is cut off from "
        f"{listed(_unheard(info))}; {_BRING_UP}"
    )


def silence_fault(name: str, error: Exception) -> str:
    if isinstance(error, ApiError) and error.code == NOT_FOUND:
        return (
            f"the stream {name} is missing, as after a wiped or replaced store; put the store "
            "back, or stop every replica and `loopsteer restore` an export"
        )
    if isinstance(error, NoResponders):
        return "JetStream is off, as when its disk is full; see the log of nats-server"
    if isinstance(error, ChangeError):
        return error.message
    return (
        f"the stream {name} has no leader with a quorum ({str(error) or 'no answer'}); {_BRING_UP}"
    )


def _unheard(info: StreamInfo) -> list[str]:
    return [peer.name for peer in info.cluster.replicas if not peer.was_heard_within(LEASE)]
