"""Splits a stream into its server-sent events, and keeps their bytes as they came."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from itertools import pairwise

_GAP = re.compile(rb"\n\r?\n|\r\r")


async def events_of(chunks: AsyncIterator[bytes]) -> AsyncGenerator[list[bytes]]:
    """Yields the complete events of each chunk, as one list."""
    rest = bytearray()
    async for chunk in chunks:
        searched = max(len(rest) - 2, 0)
        rest += chunk
        if ends := [gap.end() for gap in _GAP.finditer(rest, searched)]:
            yield [bytes(rest[start:end]) for start, end in pairwise([0, *ends])]
            del rest[: ends[-1]]
    if rest.strip():
        yield [bytes(rest) + b"\n\n"]


def data_of(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line[:5] == b"data:")
