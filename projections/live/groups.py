"""The awake loops, in groups of those that differ only in their names and labels.

A large fleet has few groups, so a question about all of it is answered once for each group.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...domain.loop import Loop
from ...domain.sweep import Overrides
from ...domain.turn import Turn
from ...events.loop import Basis, Handle, Setting
from ...events.record import Record
from ...events.turn import TurnState
from ..handle import runs_on
from .replayed import Replayed

_of_basis = attrgetter("definition", "pin", "explicit", "came_from", "idle")
_of_setting = attrgetter(*Setting.__struct_fields__)


class Version(NamedTuple):
    """A loop as one of its records left it."""

    basis: Basis
    record: Record[Any]

    @property
    def kind(self) -> Hashable:
        return _of_basis(self.basis), _of_setting(self.record.data)


class TurnGroup(NamedTuple):
    """Turns of one group's loops that have not ended, and that run on the same."""

    runs_on: Handle
    overrides: Overrides  # of the version that they pin
    example: TurnState
    lapsed: bool
    by_loop: dict[str, list[str]]  # the turns' ids


@dataclass(slots=True, eq=False)
class Group:
    kind: Hashable
    example: Loop
    handle: Handle  # with an id only if the loop is on trial, since no other id matters
    labels: dict[str, Mapping[str, str]] = field(default_factory=dict)  # by loop
    turns: dict[Hashable, TurnGroup] = field(default_factory=dict)


class Groups:
    def __init__(self) -> None:
        self.by_loop: dict[str, Group] = {}
        self.on_trial: set[str] = set()  # loops that a failover leaves out, each a group of its own
        self.unfinished: set[str] = set()  # loops that are in no group yet, or lack a turn there
        self._by_kind: dict[Hashable, Group] = {}

    def __iter__(self) -> Iterator[Group]:
        return iter([*self._by_kind.values()])

    def put(
        self,
        loop: Replayed[Loop],
        turns: Iterable[Turn],
        at_hand: Callable[[Replayed[Loop], int], Version | None],
    ) -> None:
        """Moves a loop to its group. A turn whose version is not `at_hand` leaves it unfinished."""
        name, now = loop.latest.subject, Version(loop.aggregate.basis, loop.latest)
        self.remove(name)
        id = name if name in self.on_trial else ""
        if (group := self._by_kind.get(kind := (now.kind, loop.aggregate.status, id))) is None:
            group = Group(kind, copy(loop.aggregate), replace(loop.handle, id=id))
            self._by_kind[kind] = group
        self.by_loop[name], group.labels[name] = group, now.basis.labels
        for turn in turns:
            if turn.latest.setting or turn.latest.version == now.record.version:
                _add_turn(group, turn, now, None)
            elif pinned := at_hand(loop, turn.latest.version):
                _add_turn(group, turn, pinned, pinned.kind)
            elif turn.latest.version < now.record.version:
                self.unfinished.add(name)

    def remove(self, loop: str) -> None:
        self.unfinished.discard(loop)
        if group := self.by_loop.pop(loop, None):
            del group.labels[loop]
            for kind, turns in [*group.turns.items()]:
                if turns.by_loop.pop(loop, None) and not turns.by_loop:
                    del group.turns[kind]
            if not group.labels:
                del self._by_kind[group.kind]


def _add_turn(group: Group, turn: Turn, pinned: Version, pinned_kind: Hashable) -> None:
    state = turn.latest
    kind = pinned_kind, state.setting, state.fallback, state.diverted_by, turn.lapsed
    if (turns := group.turns.get(kind)) is None:
        overrides = () if state.setting else pinned.record.data.overrides
        turns = TurnGroup(runs_on(state, *pinned), overrides, state, turn.lapsed, {})
        group.turns[kind] = turns
    turns.by_loop.setdefault(turn.last.subject, []).append(state.turn)
