"""Makes a program on the `anthropic` SDK obey a loop:

with steered(loop) as turn:
    turn.client.messages.create(model=turn.model.name, max_tokens=1024, messages=messages)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import anthropic
import httpx2
from anthropic.types import ThreadNotFoundError

from ..wire.governed import Governed, unwrapped
from ..wire.history import ThreadLost
from ..wire.vendors import ANTHROPIC
from .sdk_client import SteeredClient
from .steering import SteeredBlock

__all__ = ["steered"]


class ThreadNotFound(ThreadNotFoundError, ThreadLost):
    """Mimics the provider's error, so that the SDK and pydantic-ai resend the whole history."""


@contextmanager
def _with_plain_refusals() -> Iterator[None]:
    """Raises our refusals as they are. The SDK would report them as a lost connection."""
    try:
        with unwrapped():
            yield
    except ThreadLost as lost:
        details = {"error_code": "thread_not_found"}
        error = {"type": "not_found_error", "message": str(lost), "details": details}
        body = {"type": "error", "error": error}
        response = httpx2.Response(404, json=body, request=httpx2.Request("POST", "/v1/messages"))
        raise ThreadNotFound(str(lost), response=response, body=body) from None


class Anthropic(SteeredClient, anthropic.Anthropic):
    def request(self, *args: Any, **options: Any) -> Any:
        with _with_plain_refusals():
            return super().request(*args, **options)


class AsyncAnthropic(SteeredClient, anthropic.AsyncAnthropic):
    async def request(self, *args: Any, **options: Any) -> Any:
        with _with_plain_refusals():
            return await super().request(*args, **options)


class steered(SteeredBlock):
    """`turn.client` is an `anthropic.Anthropic`, or under `async with` its async twin."""

    speaks = ("anthropic",)

    @staticmethod
    def new_client(url: str, block: Governed | None, *, blocking: bool) -> Any:
        # The SDK reads these headers from the environment, but they are for one endpoint only.
        names = ANTHROPIC.headers
        left_out = {name: anthropic.omit for name in names if name.lower() != "x-api-key"}
        kind = Anthropic if blocking else AsyncAnthropic
        # Its own spans would count each request again, under the model that the agent asked for.
        options = {"default_headers": left_out, "open_telemetry": False}
        return kind.of(url, block, blocking=blocking, **options)


shared_client = lru_cache(256)(partial(steered.new_client, block=None))  # for the frameworks
