"""Steered clients of the `openai` SDK."""

from functools import lru_cache
from typing import Any

import openai

from ..wire.governed import Governed
from ..wire.vendors import OPENAI
from .sdk_client import SteeredClient


class OpenAI(SteeredClient, openai.OpenAI):
    pass


class AsyncOpenAI(SteeredClient, openai.AsyncOpenAI):
    pass


def new_client(url: str, *, blocking: bool, block: Governed | None = None) -> Any:
    # The SDK takes these from the environment, where they are meant for one endpoint alone.
    names = [*OPENAI.header_variables, *OPENAI.headers]
    return (OpenAI if blocking else AsyncOpenAI).of(
        url,
        block,
        blocking=blocking,
        default_headers={name: openai.omit for name in names if name.lower() != "authorization"},
        websocket_base_url="unsteered://",  # a WebSocket would pass the transport by
    )


shared_client = lru_cache(256)(new_client)
