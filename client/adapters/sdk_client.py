"""What the clients of both SDKs share: all of their requests go through the steered transport."""

from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2

from ..wire.call import Call
from ..wire.connections import HttpClient
from ..wire.governed import Governed
from ..wire.provider import NO_KEY
from ..wire.transport import SteeredTransport
from .framework_call import current_call


class SteeredClient:
    """A mixin for an SDK's client class."""

    _steered: Callable[[HttpClient | None], HttpClient]

    @classmethod
    def of(cls, url: str, block: Governed | None, *, blocking: bool, **options: Any) -> Any:
        """Makes a client for one `block` or, with None, one that frameworks use in any block."""
        new_call = partial(Call, block, guards_tools=True) if block else current_call

        def steered(through: HttpClient | None) -> HttpClient:
            kind = httpx2.Client if blocking else httpx2.AsyncClient
            return kind(transport=SteeredTransport(url, new_call, through), trust_env=False)

        # Each request gets the key of the endpoint that it goes to, and the run does the retrying.
        options |= {"api_key": NO_KEY, "base_url": url, "max_retries": 0, "timeout": None}
        client = cls(http_client=steered(None), **options)  # type: ignore[call-arg]
        client._steered = steered
        return client

    def copy(self, *, http_client: HttpClient | None = None, **options: Any) -> Any:
        """As the SDK's `copy`, but a given `http_client` is wrapped, so it cannot skip steering."""
        steered = http_client and self._steered(http_client)
        client = super().copy(http_client=steered, **options)  # type: ignore[misc]
        client._steered = self._steered
        return client

    with_options = copy
