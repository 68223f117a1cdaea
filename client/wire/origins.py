"""Remembers which model made each piece of reasoning that this process has seen.

A history is the program's own, and often has no place for that. Only hashes are kept.
"""

from collections import OrderedDict
from collections.abc import Iterable

_CAPACITY = 100_000

_origins: OrderedDict[int, int] = OrderedDict()


def remember(pieces: Iterable[str], origin: object) -> None:
    for piece in filter(None, map(str.strip, pieces)):
        _origins[hash(piece)] = hash(origin)
    while len(_origins) > _CAPACITY:
        _origins.popitem(last=False)


def is_foreign(piece: object, origin: object) -> bool:
    """Whether a piece is known to come from another origin. An unknown one is not foreign."""
    if not isinstance(piece, str):
        return False
    return _origins.get(hash(piece.strip())) not in (None, hash(origin))


def is_own(piece: str, origin: object) -> bool:
    return _origins.get(hash(piece)) == hash(origin)
