"""Which records of a long history explain a loop's setting, so that only those need be read."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from ...events.definition import BoundDefinition
from ...events.loop import Setting, Started
from ..explanation import standing

SHORT = 64  # versions that are always read, so that most loops need none of this
_PARTS = 5

SettingOn = tuple[Setting, BoundDefinition]  # an event, and the revision that its loop is then on


class TurningPoints:
    """The versions at which a part changed: its own value, or its effective one or its override."""

    def __init__(self, lists: Sequence[bytes] = (b"",) * 2 * _PARTS) -> None:
        self._versions = [array("I", stored) for stored in lists]

    def add(self, version: int, before: SettingOn, after: SettingOn) -> None:
        last, state = _state(*before), _state(*after)
        for number, versions in enumerate(self._versions):
            if isinstance(after[0], Started) or last[number] != state[number]:
                versions.append(version)

    def explaining(self, version: int) -> set[int]:
        """The versions that set each part of this one, each with its predecessor."""
        found = set()
        for own, effective in zip(self._versions[:_PARTS], self._versions[_PARTS:], strict=True):
            changed = _last(effective, version)
            found |= {changed, _last(own, changed), _last(own, version)}
        return {each for point in found if point for each in (point - 1, point)}

    def save(self) -> list[bytes]:
        return [versions.tobytes() for versions in self._versions]


def _state(event: Setting, definition: BoundDefinition) -> tuple[object, ...]:
    parts = standing(event, definition).values()
    return (*(part[0] for part in parts), *(part[1:] for part in parts))


def _last(versions: Sequence[int], until: int) -> int:
    at = bisect_right(versions, until)
    return versions[at - 1] if at else 0
