"""Clients of the `openai` SDK whose requests go through the core."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

from openai import AsyncOpenAI, OpenAI, omit
from openai._base_client import get_platform

from ..wire.governed import Governed
from ..wire.transport import sdk_options
from ..wire.vendors import OPENAI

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


@lru_cache(256)
def shared_client(url: str, *, blocking: bool) -> Any:
    """For the frameworks."""
    client = new_client(url, blocking=blocking)
    client.chat.completions.create = _without_walking(client.chat.completions.create)
    return client


def _without_walking(create: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK walks every message and tool to make JSON of it, which a framework's are already.

    That is a tenth of a short run's CPU, and grows with the conversation.
    """

    @wraps(create)
    def with_extra_body(*, extra_body: Any = None, **body: Any) -> Any:
        bulk = {name: body.pop(name) for name in ("messages", "tools") if body.get(name)}
        return create(**{"messages": []} | body, extra_body=bulk | (extra_body or {}))

    return with_extra_body
