"""A semaphore for threads and for tasks on any event loop; asyncio's own belongs to one."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        self._waiting: list[Future[None]] = []
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        if ticket := self._take_or_queue():
            with self._awaiting(ticket):
                await asyncio.wrap_future(ticket)

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def __enter__(self) -> None:
        if ticket := self._take_or_queue():
            with self._awaiting(ticket):
                ticket.result()

    def __exit__(self, *_: object) -> None:
        self._release()

    def _take_or_queue(self) -> Future[None] | None:
        with self._lock:
            if self.free:
                self.free -= 1
                return None
            self._waiting.append(ticket := Future[None]())
            return ticket

    @contextmanager
    def _awaiting(self, ticket: Future[None]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if not ticket.cancel():  # the slot was granted just before the cancellation
                self._release()
            raise

    def _release(self) -> None:
        with self._lock:
            while self._waiting:
                ticket = self._waiting.pop(0)
                if ticket.set_running_or_notify_cancel():
                    ticket.set_result(None)
                    return
            self.free += 1
