"""Makes a program on the `openai` SDK obey a loop:

with steered(loop) as turn:
    turn.client.chat.completions.create(model=turn.model.name, messages=messages)
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import openai

from ..wire.governed import Governed
from ..wire.vendors import OPENAI
from .sdk_client import SteeredClient
from .steering import SteeredBlock

__all__ = ["steered"]


class OpenAI(SteeredClient, openai.OpenAI):
    pass


class AsyncOpenAI(SteeredClient, openai.AsyncOpenAI):
    pass


class steered(SteeredBlock):
    """`turn.client` is an `openai.OpenAI`, or under `async with` its async twin."""

    speaks = ("chat", "responses")

    @staticmethod
    def new_client(url: str, block: Governed | None, *, blocking: bool) -> Any:
        # The SDK reads these headers from the environment, but they are for one endpoint only.
        names = [*OPENAI.header_variables, *OPENAI.headers]
        left_out = {name: openai.omit for name in names if name.lower() != "authorization"}
        # A WebSocket would bypass our transport, so give it a URL that cannot work.
        options = {"default_headers": left_out, "websocket_base_url": "unsteered://"}
        return (OpenAI if blocking else AsyncOpenAI).of(url, block, blocking=blocking, **options)


@lru_cache(256)
def shared_client(url: str, *, blocking: bool) -> Any:
    """The client that the frameworks use for a URL, in any block."""
    client = steered.new_client(url, None, blocking=blocking)
    client.chat.completions.create = _without_conversion(client.chat.completions.create)
    return client


def _without_conversion(create: Callable[..., Any]) -> Callable[..., Any]:
    """Passes messages and tools as `extra_body`, which the SDK sends unchanged.

    The SDK would otherwise convert each to JSON types, which is slow and which the framework has
    already done.
    """

    @wraps(create)
    def with_extra_body(*, extra_body: Any = None, **body: Any) -> Any:
        bulk = {name: body.pop(name) for name in ("messages", "tools") if body.get(name)}
        return create(**{"messages": []} | body, extra_body=bulk | (extra_body or {}))

    return with_extra_body
