"""Clients of the `anthropic` SDK whose requests go through the core."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import anthropic
import httpx2
from anthropic._base_client import get_platform
from anthropic.types import ThreadNotFoundError

from ..wire.governed import Governed, unwrapped
from ..wire.history import ThreadLost
from ..wire.transport import sdk_options
from ..wire.vendors import ANTHROPIC

_PLATFORM = get_platform()


class ThreadNotFound(ThreadNotFoundError, ThreadLost):
    """Like the provider's own error, on which its SDK and pydantic-ai send the whole history."""


@contextmanager
def _with_plain_refusals() -> Iterator[None]:
    """The SDK would report a refusal as a lost connection, which a program might try again."""
    try:
        with unwrapped():
            yield
    except ThreadLost as lost:
        details = {"error_code": "thread_not_found"}
        error = {"type": "not_found_error", "message": str(lost), "details": details}
        body = {"type": "error", "error": error}
        response = httpx2.Response(404, json=body, request=httpx2.Request("POST", "/v1/messages"))
        raise ThreadNotFound(str(lost), response=response, body=body) from None


class Anthropic(anthropic.Anthropic):
    def request(self, *args: Any, **options: Any) -> Any:
        with _with_plain_refusals():
            return super().request(*args, **options)


class AsyncAnthropic(anthropic.AsyncAnthropic):
    async def request(self, *args: Any, **options: Any) -> Any:
        with _with_plain_refusals():
            return await super().request(*args, **options)


def new_client(url: str, *, blocking: bool, block: Governed | None = None) -> Any:
    # The SDK takes these from the environment, where they are meant for one endpoint alone.
    names = [name for name in ANTHROPIC.headers if name.lower() != "x-api-key"]
    left_out: Any = dict.fromkeys(names, anthropic.omit)
    client = (Anthropic if blocking else AsyncAnthropic)(
        **sdk_options(url, blocking=blocking, block=block), default_headers=left_out
    )
    client._platform = _PLATFORM  # or each async client would find it out anew, on a thread
    return client


shared_client = lru_cache(256)(new_client)
