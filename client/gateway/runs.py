"""Finds the run that a request belongs to, and decides when that run ends."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..controller import Controller
from ..wire.access import ModelAccess
from ..wire.answers import Answer
from ..wire.vendors import Api
from .open_run import OpenRun
from .progress import Progress

IDLE = 300.0  # seconds with no request, after which a run ends
RETRY_WITHIN = 5.0  # seconds for which a run waits after a failure; longer than the SDKs do

_REFUSED_KEPT = 10_000  # runs

_Key = tuple[str, str, object]  # a loop, a kind of clue to one of its runs, and its value


@dataclass(frozen=True, slots=True)
class Incoming:
    """What a request says about its run."""

    loop: Controller
    api: Api
    name: str | None
    progress: Progress
    digest: int  # the same for a request and its retries
    trace_id: str | None
    is_retry: bool | None  # whether it may be a retry; None if the agent does not say
    is_small: bool  # asks for the catalog entry's small model


class Runs:
    def __init__(self, keys: Mapping[str, str], idle: float) -> None:
        self._keys = keys
        self._idle = idle
        self._known: dict[_Key, list[OpenRun]] = {}  # the latest last
        self._keys_of = defaultdict[OpenRun, set[_Key]](set)
        self._refused = deque[OpenRun]()
        self._holding: dict[asyncio.Task[None], OpenRun] = {}

    def join(self, incoming: Incoming) -> OpenRun:
        """The request's run, which begins if need be. Call `leave` when the request is over."""
        loop, progress = incoming.loop.id, incoming.progress
        run = self._find(incoming)
        if run is None:
            run = self._begin(incoming, progress)
        elif (
            run.refused and not incoming.name and progress.prompt not in (None, run.refused.prompt)
        ):
            # A person goes on after the refusal, and the old results are still in the history.
            run = self._begin(incoming, None)
        if run.is_open:
            self._note(run, (loop, "sent", incoming.digest))
            if incoming.name:
                self._note(run, (loop, "name", incoming.name))
            for id in progress.results:
                self._note(run, (loop, "call", id))
            run.conversations.add(progress.conversation)
        run.requests += 1
        run.awaited.clear()
        run.keep_open()
        return run

    def passing_on(self, run: OpenRun, incoming: Incoming, answer: Answer) -> None:
        """Notes an answer's tool calls. The agent may answer them before the stream has ended."""
        for call in answer.calls if run.is_open else ():
            self._note(run, (incoming.loop.id, "call", call.id))
            run.awaited.add(call.id)
            run.conversations.update(filter(None, [answer.stored_as]))

    def leave(self, run: OpenRun, incoming: Incoming, retry_within: float | None) -> None:
        """Notes that a request is over, and schedules the run's end.

        `retry_within` is None after an answer, and 0 after a failure that is not retried.
        """
        run.requests -= 1
        if run.refusal:
            run.refused = run.refused or incoming.progress
        if not run.is_open:
            return
        run.has_failed = retry_within is not None
        if retry_within:
            self._note(run, (incoming.loop.id, "failed", incoming.digest))
        if run.requests:
            return
        if run.is_named or run.awaited:
            run.end_in(self._idle)
        elif run.has_failed and incoming.progress.results:  # the agent may resend them, corrected
            run.end_in(retry_within or RETRY_WITHIN)
        else:
            run.end_in(retry_within or 0)

    async def close(self) -> None:
        for run in self._holding.values():
            run.end()
        await asyncio.gather(*self._holding)

    def _find(self, incoming: Incoming) -> OpenRun | None:
        loop, progress = incoming.loop.id, incoming.progress
        if incoming.name:
            return next(iter(self._latest([(loop, "name", incoming.name)])), None)
        failed = loop, "failed", incoming.digest
        if incoming.is_retry is not False and (waiting := self._latest([failed])):
            self._forget(waiting[0], [failed])
            return waiting[0]
        keys: list[_Key] = [(loop, "call", id) for id in progress.results]
        keys += [(loop, "sent", incoming.digest)] * bool(incoming.is_retry)

        def likelihood(run: OpenRun) -> tuple[bool, bool, bool]:
            is_awaited = not run.awaited.isdisjoint(progress.results)
            return progress.conversation in run.conversations, run.is_open, is_awaited

        return max(self._latest(keys), key=likelihood, default=None)

    def _latest(self, keys: Iterable[_Key]) -> list[OpenRun]:
        return [run for key in keys for run in reversed(self._known.get(key, ()))]

    def _begin(self, incoming: Incoming, so_far: Progress | None) -> OpenRun:
        access = ModelAccess(self._keys, (incoming.api,))
        opening = incoming.loop.run(
            trace_id=incoming.trace_id, key_labels=access.key_label, small_model=incoming.is_small
        )
        run = OpenRun(opening, access, so_far, self._ended)
        run.is_named = incoming.name is not None
        self._holding[run.task] = run
        run.task.add_done_callback(self._holding.pop)
        return run

    def _ended(self, run: OpenRun) -> None:
        """Forgets a run. A refused one is remembered, so that it cannot go on as a new run.

        Its tool calls' ids are kept for the last `_REFUSED_KEPT` runs, and its other keys until it
        has been idle.
        """
        keys = [*self._keys_of[run]]
        if not (run.has_begun and run.refusal):
            self._forget(run, keys)
            return
        self._forget(run, [key for key in keys if key[1] == "failed"])
        rest = [key for key in keys if key[1] != "call"]
        asyncio.get_running_loop().call_later(self._idle, self._forget, run, rest)
        if len(rest) < len(keys):
            self._refused.append(run)
        if len(self._refused) > _REFUSED_KEPT:
            oldest = self._refused.popleft()
            self._forget(oldest, [*self._keys_of[oldest]])

    def _note(self, run: OpenRun, key: _Key) -> None:
        if key not in self._keys_of[run]:
            self._keys_of[run].add(key)
            self._known.setdefault(key, []).append(run)

    def _forget(self, run: OpenRun, keys: list[_Key]) -> None:
        for key in self._keys_of[run].intersection(keys):
            self._keys_of[run].remove(key)
            self._known[key].remove(run)
            if not self._known[key]:
                del self._known[key]
        if not self._keys_of[run]:
            del self._keys_of[run]
