"""How many loops are on each revision and setting. Stopped loops are counted apart."""

from collections import defaultdict

from msgspec import msgpack

from ...domain.loop import Loop
from ...events.loop import Handle, Revision, Selection, Status

GroupKey = tuple[Revision, str, str | None, Status]  # with the mode and the model
_Saved = tuple[list[tuple[GroupKey, int]], list[tuple[Revision, int]], int]


def group_key(definition: Revision, setting: Selection | Handle, status: Status) -> GroupKey:
    model = setting.model_alias or (setting.model.name if setting.model else None)
    return definition, setting.mode, model, status


def group_of(loop: Loop) -> GroupKey:
    return group_key(loop.basis.definition, loop.setting, loop.status)


class Census:
    def __init__(self) -> None:
        self.by_revision = defaultdict[Revision, int](int)
        self.never_rest = defaultdict[GroupKey, int](int)  # the loops with no idle time
        self.stopped = 0

    def add(self, loop: Loop, count: int) -> None:
        """Call it with -1 before a loop's record, and with 1 after."""
        if loop.status == "stopped":
            self.stopped += count
            return
        self.by_revision[loop.basis.definition] += count
        if not loop.basis.idle:
            self.never_rest[group_of(loop)] += count

    @property
    def may_rest(self) -> int:
        return sum(self.by_revision.values()) - sum(self.never_rest.values())

    def save(self) -> bytes:
        return msgpack.encode(
            ([*self.never_rest.items()], [*self.by_revision.items()], self.stopped)
        )

    def load(self, saved: bytes) -> None:
        never_rest, by_revision, self.stopped = msgpack.decode(saved, type=_Saved)
        self.never_rest.update(never_rest)
        self.by_revision.update(by_revision)
