"""Proves the journal whole. It can take minutes, so it runs by itself and has an address."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

import msgspec
from cachetools import LRUCache
from starlette.responses import Response

from ....client import Entry
from ....client.inspecting import verify_live
from ....events import limits
from ....events.errors import ChangeError, LoopsteerError, Unavailable
from ....events.value import now
from ....projections import Checkpoint
from ....wording import proof
from ....wording.forms import Fault, sentence
from ....wording.layout import Paragraph
from ...logins import Login
from ..page import go_to
from ..visit import Visit, read_form

_KEPT = 16  # results
_QUICK = 0.2  # seconds for which the browser is kept waiting for a result


@dataclass
class Run:
    login: Login
    checkpoint: Checkpoint | None
    began_at: datetime = field(default_factory=now)
    records: int = 0  # read so far
    said: list[Paragraph] = field(default_factory=list)  # the verdict first
    error: LoopsteerError | None = None

    async def carry_out(self) -> None:
        try:
            verifiers = await verify_live(self._read, self.checkpoint)
            self.said = [proof.verdict(*verifiers), *proof.proof(*verifiers)]
        except LoopsteerError as error:
            self.error = error

    async def _read(self, turns: bool = False) -> AsyncIterator[Entry]:
        async for entry in self.login.steer.journal(turns=turns):
            self.records += 1
            yield entry


class Verifications:
    """One runs at a time, since it reads every record."""

    def __init__(self) -> None:
        self.runs: LRUCache[str, Run] = LRUCache(_KEPT)
        self._latest: tuple[str, asyncio.Task[None]] | None = None

    async def begin(self, login: Login, checkpoint: Checkpoint | None) -> str:
        """Returns the id of a new run, or of the same one if that is under way."""
        if self._latest is None or self._latest[1].done():
            self.runs[id := uuid4().hex] = run = Run(login, checkpoint)
            self._latest = id, asyncio.create_task(run.carry_out())
        id, task = self._latest
        if (self.runs[id].login, self.runs[id].checkpoint) != (login, checkpoint):
            raise Unavailable("overloaded", "another verification is under way; try again shortly")
        await asyncio.wait([task], timeout=_QUICK)
        return id

    async def aclose(self) -> None:
        if self._latest:
            self._latest[1].cancel()
            await asyncio.wait([self._latest[1]])


async def _sent(visit: Visit) -> dict[str, str]:
    try:
        return await read_form(visit.request, limits.MESSAGE)
    except ChangeError as error:
        if error.kind != "too_large":
            raise
        return {"file": ""}  # such as an export, which is then refused as no checkpoint


async def verify(visit: Visit) -> Response:
    verifications: Verifications = visit.request.app.state.verifications
    if visit.request.method == "POST":
        form = await _sent(visit)
        field = "file" if "file" in form else "checkpoint"
        text = form.get(field, "").strip(" \t\r\n\ufeff")
        try:
            is_given = text or field == "file"
            checkpoint = msgspec.json.decode(text, type=Checkpoint) if is_given else None
            id = await verifications.begin(visit.login, checkpoint)
        except (msgspec.DecodeError, RecursionError, Unavailable) as error:
            why = sentence(str(error)) if isinstance(error, Unavailable) else proof.NO_CHECKPOINT
            typed = form.get("checkpoint", "")
            visit.login.known["unverified", id := uuid4().hex] = typed, Fault(field, why)
        return go_to(visit.request, f"/audit/verify?run={id}")
    run = verifications.runs.get(visit.given("run"))
    run = run if run and run.login is visit.login else None
    text, fault = visit.login.known.get(("unverified", visit.given("run")), ("", None))
    if run and run.checkpoint:
        text = msgspec.json.encode(run.checkpoint).decode()
    return visit.page("verify", run=run, text=text, fault=fault)
