"""Clients of the `anthropic` SDK whose requests go through the core."""

from functools import lru_cache
from typing import Any

import anthropic
from anthropic._base_client import get_platform

from ..governed import Governed, unwrapped
from ..vendors import ANTHROPIC
from .http import sdk_options

_PLATFORM = get_platform()


class Anthropic(anthropic.Anthropic):
    """The SDK would report a refusal as a lost connection, which a program might try again."""

    def request(self, *args: Any, **options: Any) -> Any:
        with unwrapped():
            return super().request(*args, **options)


class AsyncAnthropic(anthropic.AsyncAnthropic):
    async def request(self, *args: Any, **options: Any) -> Any:
        with unwrapped():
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
