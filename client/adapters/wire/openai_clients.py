"""Clients of the `openai` SDK whose requests go through the core."""

from functools import lru_cache
from typing import Any

from openai import AsyncOpenAI, OpenAI, omit
from openai._base_client import get_platform

from ..governed import Governed
from ..vendors import OPENAI
from .http import sdk_options

_PLATFORM = get_platform()


def new_client(url: str, *, blocking: bool, block: Governed | None = None) -> Any:
    # The SDK takes these from the environment, where they are meant for one endpoint alone.
    names = [*OPENAI.header_variables, *OPENAI.headers]
    left_out: Any = {name: omit for name in names if name.lower() != "authorization"}
    client = (OpenAI if blocking else AsyncOpenAI)(
        **sdk_options(url, blocking=blocking, block=block),
        default_headers=left_out,
        websocket_base_url="unsteered://",  # it would pass by the core
    )
    client._platform = _PLATFORM  # or each async client would find it out anew, on a thread
    return client


shared_client = lru_cache(256)(new_client)
