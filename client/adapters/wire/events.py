"""Splits a stream into its server-sent events, and keeps their bytes as they came."""

import re
from collections.abc import AsyncGenerator, AsyncIterator

_GAP = re.compile(rb"\r?\n\r?\n|\r\r")


async def events_of(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    rest = b""
    async for chunk in chunks:
        searched, rest, start = max(len(rest) - 3, 0), rest + chunk, 0
        for gap in _GAP.finditer(rest, searched):
            yield rest[start : gap.end()]
            start = gap.end()
        rest = rest[start:]
    if rest.strip():
        yield rest + b"\n\n"


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line[:5] == b"data:")
