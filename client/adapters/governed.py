"""What both adapters share: one turn, in force for every agent run inside its block."""

import json
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import httpx2

from ..controller import Controller
from ..tool_budget import ToolLimitExceeded
from ..turn import Turn
from .provider import CannotEnforce, Provider

_PLAIN_HEADERS = re.compile(
    r"host|accept(-encoding)?|connection|content-(type|length)|user-agent|idempotency-key"
    r"|trace(parent|state)|anthropic-(version|beta)|openai-beta|x-stainless-.*"
)
_SERVED = re.compile(rb'"model"\s*:\s*"([^"\\]{1,256})"')


class Governed:
    def __init__(self, turn: Turn, keys: Mapping[str, str]) -> None:
        self.turn = turn
        self.provider = Provider.of(turn, keys)
        self.over = False
        self.on_end: list[Callable[[], None]] = []
        self.http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(600, connect=5),
            follow_redirects=False,  # a redirect would take the key along
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )

    def require_open(self) -> None:
        if self.over:
            raise CannotEnforce(
                f"turn {self.turn.id} is over; finish each run inside its `steered` block"
            )

    async def _on_request(self, request: httpx2.Request) -> None:
        self.require_open()
        provider = self.provider
        if request.method == "POST":
            provider.check(json.loads(request.content))
            self.turn.record(sent_effort=provider.effort or "unset")
        if not provider.is_home:
            # The SDKs add headers from the environment, and those are meant for their makers.
            for name in [name for name in request.headers if not _PLAIN_HEADERS.fullmatch(name)]:
                del request.headers[name]
            if provider.api == "anthropic":
                request.headers["x-api-key"] = provider.key
            else:
                request.headers["authorization"] = f"Bearer {provider.key}"

    async def _on_response(self, response: httpx2.Response) -> None:
        """Notes the model that the provider names; frameworks often report the one asked for."""
        read = response.aiter_bytes

        async def noting(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            tail, noted = b"", not response.is_success
            async for chunk in read(chunk_size):
                if not noted and (served := _SERVED.search(tail := tail[-300:] + chunk)):
                    self.turn.record(served_model=served[1].decode(errors="replace"))
                    noted = True
                yield chunk

        response.aiter_bytes = noting  # type: ignore[method-assign, assignment]


@asynccontextmanager
async def governing(
    current: ContextVar[Governed | None],
    loop: Controller,
    keys: Mapping[str, str] | None,
    options: Mapping[str, Any],
) -> AsyncIterator[Turn]:
    async with loop.turn(**options) as turn:
        governed = Governed(turn, keys or {})
        token = current.set(governed)
        try:
            yield turn
        except Exception as error:
            if (ours := _our_cause(error)) and ours is not error:
                raise ours from None
            raise
        finally:
            current.reset(token)
            governed.over = True
            for end in governed.on_end:
                end()
            await governed.http.aclose()


def _our_cause(error: BaseException | None) -> Exception | None:
    """The frameworks and SDKs wrap what we raise in errors of their own."""
    if error is None or isinstance(error, CannotEnforce | ToolLimitExceeded):
        return error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, map(_our_cause, inner)), None)
