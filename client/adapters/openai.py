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
        # The SDK takes these from the environment, where they are meant for one endpoint alone.
        names = [*OPENAI.header_variables, *OPENAI.headers]
        left_out = {name: openai.omit for name in names if name.lower() != "authorization"}
        # A WebSocket would pass the transport by.
        options = {"default_headers": left_out, "websocket_base_url": "unsteered://"}
        return (OpenAI if blocking else AsyncOpenAI).of(url, block, blocking=blocking, **options)


@lru_cache(256)
def shared_client(url: str, *, blocking: bool) -> Any:
    """For the frameworks."""
    client = steered.new_client(url, None, blocking=blocking)
    client.chat.completions.create = _without_walking(client.chat.completions.create)
    return client


def _without_walking(create: Callable[..., Any]) -> Callable[..., Any]:
    """Passes messages and tools as `extra_body`, which the SDK sends as it is.

    Else the SDK walks through each to make JSON of it, which a framework's are already.
    """

    @wraps(create)
    def with_extra_body(*, extra_body: Any = None, **body: Any) -> Any:
        bulk = {name: body.pop(name) for name in ("messages", "tools") if body.get(name)}
        return create(**{"messages": []} | body, extra_body=bulk | (extra_body or {}))

    return with_extra_body
