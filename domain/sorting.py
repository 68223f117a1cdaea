"""Sorts many loops by which overrides and rollouts select them, far faster than asking of each."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence

from .active_override import ActiveOverride
from .active_rollout import ActiveRollout

Labels = Mapping[str, str]
Selecting = ActiveOverride | ActiveRollout


class Sorter:
    def __init__(self, selecting: Iterable[Selecting]) -> None:
        self._by_name: list[Selecting] = []
        self._named = defaultdict[str, set[str]](set)  # the values that matter, by their label
        for each in selecting:
            self._by_name += [each] * (not each.picks_all)
            for key, values, _ in each.requirements:
                self._named[key].update(values or ())

    def sort(
        self,
        definition: str,
        loops: list[str],
        labels_of: Callable[[str], Labels],
        apart: Sequence[Container[str]],
    ) -> Iterator[tuple[Hashable, list[str]]]:
        """Yields loops that are selected alike, and that are in the same ones of `apart`.

        The key that comes with them is the same for such loops in any other call.
        """
        columns: list[Iterable[object]] = [[name in it for name in loops] for it in apart]
        labels = [*map(labels_of, loops)] if self._named else []
        for key, named in self._named.items():
            values = (each.get(key) for each in labels)
            # A value that nothing names counts only as absent (True) or present (False).
            columns.append([value if value in named else value is None for value in values])
        for labelled, names in _split(loops, columns):
            shares = [it for it in self._by_name if it.may_select(definition, labels_of(names[0]))]
            for picked, alike in _split(names, [map(it.picks, names) for it in shares]):
                yield (labelled, picked), alike


def _split(
    names: list[str], columns: Sequence[Iterable[object]]
) -> Iterable[tuple[Hashable, list[str]]]:
    """Groups the names that have the same value in each column."""
    if not columns:
        return [((), names)]
    found = defaultdict[Hashable, list[str]](list)
    for name, row in zip(names, zip(*columns, strict=True), strict=True):
        found[row].append(name)
    return found.items()
