"""A client that meets a slow service sends it less, and takes its own stalls for no outage."""

import asyncio
import time

from loopsteer.client.turns.adaptive_semaphore import AdaptiveSemaphore
from loopsteer.transport.batcher import Batcher
from loopsteer.transport.timeouts import Timeouts
from tests.harness.waiting import until


async def fill(window):
    taken = 0
    while not window.locked():
        taken += await window.acquire()
    return taken


async def test_slow_answers_narrow_the_window_and_prompt_ones_widen_it():
    window, sizes = AdaptiveSemaphore(), []
    for seconds in (2, 2, 0.3, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01):
        sizes.append(await fill(window))
        for _ in range(sizes[-1]):
            window.answered(seconds)
    assert sizes == [256, 16, 16, 16, 32, 64, 128, 256, 256]


async def test_only_so_many_batches_go_unanswered_and_the_rest_follow():
    sent, answer = [], asyncio.Event()

    async def send(batch):
        sent.append((batch, answer.is_set()))
        await answer.wait()

    batcher = Batcher(lambda waiting: [waiting.popleft()], send, most_unanswered=2)
    for item in range(4):
        batcher.add(item)
    await until(lambda: len(sent) >= 2 and batcher.is_idle)
    answer.set()
    await until(lambda: len(sent) == 4)
    assert sent == [([0], False), ([1], False), ([2], True), ([3], True)]


async def test_an_answer_that_came_during_a_stall_is_read_before_the_timeout():
    timed_out = []
    timeouts = Timeouts(timed_out.append)
    for key in ("answered", "lost"):
        timeouts.start(key, 0.01)
    asyncio.get_running_loop().call_later(0.1, timeouts.stop, "answered")
    time.sleep(0.7)
    assert await until(lambda: timed_out) == ["lost"]
