"""Stores several long lists of bytes on one subject, with no second copy of them in memory."""

import asyncio
from collections.abc import Iterable, Iterator
from hashlib import sha256

import msgspec
from msgspec import msgpack

from ...events import limits
from .consumer import read
from .stream import Stream

_CHUNK = 512 * limits.KIB
_ITEMS = 2000  # in a batch, at most
_BETWEEN_PAUSES = 200  # items. Some are encoded only as they are taken.
_GOES_ON, _ENDS_BATCH, _ENDS_PART = b"+", b",", b"."  # a message's first byte


async def write_parts(stream: Stream, subject: str, parts: Iterable[Iterable[bytes]]) -> str:
    """Stores the parts, and returns the digest that `read_parts` needs."""
    digest = sha256()

    async def store(batch: list[bytes], last: bytes) -> None:
        for message in _messages(msgpack.encode(batch), last):
            digest.update(message)
            await stream.append(subject, message)

    for part in parts:
        batch, size = list[bytes](), 0
        for number, item in enumerate(part, 1):
            batch.append(item)
            if (size := size + len(item)) > _CHUNK * 0.9 or len(batch) == _ITEMS:
                await store(batch, _ENDS_BATCH)
                batch, size = [], 0
            elif number % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        await store(batch, _ENDS_PART)
    return digest.hexdigest()


async def read_parts(stream: Stream, subject: str, digest: str) -> list[list[bytes]]:
    """Reads the parts back. Raises DecodeError if they do not match the digest."""
    parts, batch, found = [list[bytes]()], bytearray(), sha256()
    async for message in read(stream, subject, 0, (await stream.info()).state.last_seq):
        found.update(message.data)
        batch += memoryview(message.data)[1:]
        if (flag := message.data[:1]) != _GOES_ON:
            parts[-1] += msgpack.decode(batch, type=list[bytes])
            batch.clear()
        if flag == _ENDS_PART:
            parts.append([])
    if found.hexdigest() != digest:
        raise msgspec.DecodeError("it is not whole")
    return parts[:-1]


def _messages(batch: bytes, last: bytes) -> Iterator[bytes]:
    for start in range(0, len(batch), _CHUNK):
        end = start + _CHUNK
        yield (_GOES_ON if end < len(batch) else last) + batch[start:end]
