"""How many loops are on each revision and setting. Stopped loops are counted apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import msgpack
from msgspec.structs import replace

from ...domain.diversion import diverted
from ...domain.loop import Loop
from ...events.diversion import Failovers
from ...events.loop import Handle, Revision, Selection, Setting, Status
from .replayed import Replayed

GroupKey = tuple[Revision, str, str | None, Status]  # with the mode and the model
# Loops of one kind are in one group, and every failover sends them to the same model.
_Kind = tuple[GroupKey, tuple[str | None, ...]]
_Saved = tuple[list[tuple[_Kind, int]], list[tuple[_Kind, Handle]], list[tuple[Revision, int]], int]


def group_key(definition: Revision, setting: Selection | Handle, status: Status) -> GroupKey:
    model = setting.model_alias or (setting.model.name if setting.model else None)
    return definition, setting.mode, model, status


def group_of(loop: Loop) -> GroupKey:
    return group_key(loop.basis.definition, loop.setting, loop.status)


class Census:
    def __init__(self) -> None:
        self.by_revision = defaultdict[Revision, int](int)
        self.stopped = 0
        self._by_kind = defaultdict[_Kind, int](int)
        self._examples: dict[_Kind, Handle] = {}  # of each kind that a failover can divert

    def add(self, replayed: Replayed[Loop], count: int) -> None:
        """Call it with -1 before a loop's record, and with 1 after."""
        loop = replayed.aggregate
        if loop.status == "stopped":
            self.stopped += count
            return
        self.by_revision[loop.basis.definition] += count
        kind = group_of(loop), _ways_out(loop.setting)
        self._by_kind[kind] += count
        if kind[1] and kind not in self._examples:
            self._examples[kind] = replace(replayed.handle, id="")

    def awake(
        self, failovers: Failovers, resting: Iterable[tuple[Revision, Setting, int]]
    ) -> Counter[GroupKey]:
        """Counts all loops but `resting`, as the failovers divert them if none is on trial."""
        kinds, groups = Counter(self._by_kind), Counter[GroupKey]()
        for definition, setting, count in resting:
            kinds[group_key(definition, setting, "running"), _ways_out(setting)] -= count
        for kind, count in (+kinds).items():
            group = kind[0]
            if example := self._examples.get(kind):
                group = group_key(group[0], diverted(example, failovers), group[3])
            groups[group] += count
        return groups

    def diverted(self, failovers: Failovers) -> Counter[str | None]:
        """Counts the loops that each failover diverts, those that rest or are on trial included."""
        found = Counter[str | None]()
        for kind, example in self._examples.items():
            found[diverted(example, failovers).failover] += self._by_kind[kind]
        return found

    def save(self) -> bytes:
        counts = self._by_kind, self._examples, self.by_revision
        return msgpack.encode((*([*each.items()] for each in counts), self.stopped))

    def load(self, saved: bytes) -> None:
        by_kind, examples, by_revision, self.stopped = msgpack.decode(saved, type=_Saved)
        self._by_kind.update(by_kind)
        self._examples.update(examples)
        self.by_revision.update(by_revision)


def _ways_out(setting: Setting) -> tuple[str | None, ...]:
    """All that decides where a failover sends a loop, or nothing if none can."""
    if not (setting.model and (setting.fallbacks or setting.detours)):
        return ()
    chosen_by = setting.model_override
    if chosen_by and not chosen_by.is_automatic and setting.fallbacks:
        return ()
    detours = (f"{alias}>{it.model_alias}" for alias, it in setting.detours.items())
    return *setting.model.served_at, *[it.model_alias for it in setting.fallbacks], *detours
