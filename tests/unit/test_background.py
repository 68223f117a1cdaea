"""Waiting for the background thread."""

import asyncio
import signal
import threading
from concurrent.futures import CancelledError

import pytest

from loopsteer.client.blocking.background import wait_for


def test_ctrl_c_cancels_the_work():
    caller, cancelled = threading.get_ident(), threading.Event()

    async def work():
        try:
            await asyncio.sleep(0.05)
            signal.pthread_kill(caller, signal.SIGUSR1)
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            wait_for(work())
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert cancelled.wait(30)


def test_work_that_is_cancelled_does_not_cancel_its_caller():
    async def work():
        raise asyncio.CancelledError

    with pytest.raises(CancelledError):
        wait_for(work())


def test_the_background_thread_cannot_wait_for_itself():
    async def work():
        wait_for(asyncio.sleep(0))

    with pytest.raises(RuntimeError, match="cannot make a blocking call"):
        wait_for(work())
