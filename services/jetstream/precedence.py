"""Tells a sweep when to give way: which commands are under way, and whether more may come."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic

_EXPECTED_FOR = 2.0  # seconds after the last command
_GIVES_WAY_FOR = 0.03  # seconds, so that a steady flow of commands cannot stop a sweep


class Precedence:
    def __init__(self) -> None:
        self._under_way, self._last_at = 0, -inf
        self._clear = asyncio.Event()

    @property
    def expects_commands(self) -> bool:
        return monotonic() - self._last_at < _EXPECTED_FOR

    @contextmanager
    def command(self) -> Iterator[None]:
        self._under_way, self._last_at = self._under_way + 1, monotonic()
        self._clear.clear()
        try:
            yield
        finally:
            self._under_way -= 1
            if not self._under_way:
                self._clear.set()

    async def give_way(self) -> None:
        """Waits a moment for the commands under way to be answered."""
        if self._under_way:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._clear.wait(), _GIVES_WAY_FOR)
