"""Makes a program on the `anthropic` SDK obey a loop:

with steered(loop) as turn:
    turn.client.messages.create(model=turn.model.name, max_tokens=1024, messages=messages)
"""

from typing import Any

from ..wire.governed import Governed
from .anthropic_clients import new_client
from .steering import SteeredBlock

__all__ = ["steered"]


class _WithClient(SteeredBlock):
    """`turn.client` is an `anthropic.Anthropic`, or under `async with` its async twin."""

    speaks = ("anthropic",)

    def new_client(self, block: Governed) -> Any:
        url = block.provider(block.run.turn).url
        return new_client(url, blocking=block.event_loop is None, block=block)


steered = _WithClient
