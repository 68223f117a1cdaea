"""Makes a program on the `openai` SDK obey a loop:

with steered(loop) as turn:
    turn.client.chat.completions.create(model=turn.model.name, messages=messages)
"""

from typing import Any

from ..wire.governed import Governed
from .openai_clients import new_client
from .steering import SteeredBlock

__all__ = ["steered"]


class _WithClient(SteeredBlock):
    """`turn.client` is an `openai.OpenAI`, or under `async with` its async twin."""

    speaks = ("chat", "responses")

    def new_client(self, block: Governed) -> Any:
        url = block.provider(block.run.turn).url
        return new_client(url, blocking=block.event_loop is None, block=block)


steered = _WithClient
