"""FastStream's decoder for handlers that decode strictly by themselves."""

from typing import Any


async def raw_message(message: Any) -> Any:
    return message.raw_message
