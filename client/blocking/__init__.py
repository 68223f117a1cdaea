"""The whole client, without `await`. Start at `connect`.

It is the async client, run on a thread of its own, so the two cannot differ.
"""

from .proxies import Blocking, BlockingSteer, connect

__all__ = ["Blocking", "BlockingSteer", "connect"]
