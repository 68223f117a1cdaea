"""Keeps every page within one NATS message."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from ...events import limits
from ...events.record import encode

T = TypeVar("T")


class PageBuilder(Generic[T]):
    def __init__(self, limit: int, share: float = 1.0) -> None:
        self.items: list[T] = []
        self.more = False
        self._limit = limit
        self._room = int(limits.PAGE * share)

    def add(self, item: T, extra: int = 0) -> bool:
        """False once the page is full. `extra` is what the item adds elsewhere in the reply."""
        self._room -= len(encode(item)) + 1 + extra
        self.more = self.more or self._room < 0 or len(self.items) >= self._limit
        if not self.more:
            self.items.append(item)
        return not self.more


def fitting(items: Iterable[T], limit: int, share: float = 1.0) -> tuple[tuple[T, ...], bool]:
    """As many of the items as fit that share of a page, and whether any are left."""
    page = PageBuilder[T](limit, share)
    for item in items:
        if not page.add(item):
            break
    return tuple(page.items), page.more
