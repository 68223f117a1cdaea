"""Notices a journal that has lost records.

A replica that has seen more than the journal holds writes that into the stream's description.
So the other replicas, later ones and `doctor` know it too, until a restore gives a new one.
"""

import re
from contextlib import suppress

from ...events.record import digest
from .setup import CannotServe, update_stream
from .stream import Stream, StreamInfo
from .tail import Tail

_SEEN = re.compile(r"; once held ([0-9a-f]{64}) at position (\d+)")
_WAY_BACK = (
    "Run `loopsteer export --salvage`, stop every replica, and `loopsteer restore` "
    "that export or a fuller one"
)


class JournalTail(Tail):
    is_journal = True
    damage: str | None = None  # describes what the journal has lost, if anything

    async def _is_whole(self, info: StreamInfo) -> bool:
        if self._checked.is_set() and not (has_hole(info) or is_marked(info)):
            return True
        self.damage = await damage_of(self.stream, info)
        return self.damage is None

    async def _lost(self, info: StreamInfo, position: int, stored: bytes) -> None:
        self.damage = _hole(info) or _went_back(info, position)
        description = info.config.get("description", "")
        marked = _SEEN.search(description)
        if not marked or int(marked[2]) < position:
            seen = f"; once held {digest(stored)} at position {position}"
            with suppress(CannotServe):
                await update_stream(
                    self.stream, info, description=_SEEN.sub("", description) + seen
                )


async def damage_of(stream: Stream, info: StreamInfo) -> str | None:
    """Describes the records that the journal has lost, or returns None if NATS shows no loss."""
    if hole := _hole(info):
        return hole
    if marked := _SEEN.search(info.config.get("description", "")):
        position = int(marked[2])
        found = await stream.following(info.config["subjects"][0], position - 1)
        if found is None or digest(found.data) != marked[1]:
            return _went_back(info, position)
    return None


def has_hole(info: StreamInfo) -> bool:
    return info.state.messages != info.state.last_seq


def is_marked(info: StreamInfo) -> bool:
    return "; once held " in info.config.get("description", "")


def _hole(info: StreamInfo) -> str | None:
    if not has_hole(info):
        return None
    lost, last = info.state.last_seq - info.state.messages, info.state.last_seq
    return f"the journal has a hole: {lost:,} of its {last:,} records are missing. {_remedy(info)}"


def _went_back(info: StreamInfo, position: int) -> str:
    last = info.state.last_seq
    how = f"it ends at {last:,}" if last < position else "another is there now"
    return (
        f"the journal went back to an older or shorter copy: it has lost the record at position "
        f"{position:,}, and {how}. {_remedy(info)}"
    )


def _remedy(info: StreamInfo) -> str:
    if info.config["num_replicas"] == 1:
        return _WAY_BACK
    node = info.cluster.leader
    return f"Stop {node}, whose copy may be the only bad one. If that does not help: {_WAY_BACK}"
