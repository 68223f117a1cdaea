"""FastStream's decoder for handlers that decode strictly by themselves."""

from typing import Any

from nats.aio.msg import Msg


async def raw_message(message: Any) -> Msg:
    raw: Msg = message.raw_message
    return raw
