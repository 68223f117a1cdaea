"""Requests as the rules of health see them, told by hand."""

from loopsteer.domain.blame import Source
from loopsteer.domain.health import Seen


def seen(at, kind=None, loop="a", host="h", key="k", revision=1, **fields):
    return Seen(at, loop, host, Source(host, key), revision, kind, **fields)


def answer(health, at, number=1, **fields):
    health.add(seen(at, number=number, sent=at, **fields))


def fail(health, at, loops="abcde", kind="server", **fields):
    """One fault for each letter of `loops`."""
    for loop in loops:
        health.add(seen(at, kind, loop, **fields))


def hang(health, at, seconds, loops="abc", **fields):
    for loop in loops:
        health.add(seen(at, loop=loop, number=0, waiting=seconds, **fields))
