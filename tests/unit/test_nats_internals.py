"""Our changes to nats-py. Some of these fail when it moves a private part that they rely on."""

import asyncio
import inspect
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nats.aio import transport
from nats.aio.client import Client
from nats.aio.subscription import Subscription
from nats.protocol import parser

from loopsteer.transport.nats_internals import NatsClient
from tests.harness.processes import ROOT

OVERRIDDEN = [name for name in vars(NatsClient) if name.startswith("_") and name[1] != "_"]
SOURCE = "".join(map(inspect.getsource, (Client, Subscription, parser)))


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_an_overridden_method_has_our_parameters_and_is_still_called(name):
    theirs, ours = (inspect.signature(getattr(kind, name)) for kind in (Client, NatsClient))
    assert ([*theirs.parameters], f".{name}(" in SOURCE) == ([*ours.parameters], True)


def test_the_private_state_that_we_use_is_still_there():
    assert {"_server_info", "_max_payload", "_pongs", "_pending", "_sid", "_flush_queue"} <= vars(
        Client()
    ).keys()
    assert all(
        f'self.options["{o}"]' in SOURCE for o in ("max_reconnect_attempts", "dont_randomize")
    )
    assert all(f"self._ps.{name}(" in SOURCE for name in ("parse", "reset"))
    assert {"aiohttp", "multidict"} <= vars(transport).keys()


def test_no_other_module_reaches_into_nats_py():
    folders = [
        "events",
        "domain",
        "projections",
        "transport",
        "wording",
        "client",
        "services",
        "cli",
    ]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    marks = "nats._", "nats.protocol", "nats.options["
    reaching = [file.name for file in files if any(mark in file.read_text() for mark in marks)]
    assert reaching == ["nats_internals.py"]


@pytest.mark.parametrize("value", ["a\r\nNats-Rollup: all", "a\nb", "a\rb"])
async def test_a_header_cannot_hold_a_line_break(value):
    client = NatsClient()
    await client._send_publish("a", "", b"", 0, {"tracestate": value})
    _command, _version, header, *rest = b"".join(client._pending).splitlines()
    assert (header.startswith(b"tracestate: a "), any(rest)) == (True, False)


def _text(*pieces, least=0):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=6).map(b"".join)


WORD = b"a", b"7", b".", b"\x0c", b"\xff"
LIKE_THE_PROTOCOL = _text(b"MSG a 1 ", b"PING", b"\r\n", b"\n", b" ", b"3", b"x")
MESSAGE = st.tuples(_text(*WORD, least=1), _text(*WORD), LIKE_THE_PROTOCOL, LIKE_THE_PROTOCOL)


class Hearing(NatsClient):
    """Subscription 1 has a listener, and 2 is left to nats-py."""

    def __init__(self):
        super().__init__()
        self.heard = []
        self._listeners[1] = lambda *message: self.heard.append(message)

    async def _process_msg(self, sid, subject, reply, data, headers):
        self.heard.append((subject, reply, headers, data))

    async def _process_ping(self):
        self.heard.append("ping")


@given(st.lists(MESSAGE | st.just("ping"), max_size=6), st.data())
def test_messages_come_whole_and_in_order_however_the_bytes_arrive(sent, data):
    wire = b""
    for each in sent:
        if each == "ping":
            wire += b"PING\r\n"
            continue
        subject, reply, headers, payload = each
        sid, sizes = data.draw(st.sampled_from([1, 2])), b"%d" % len(headers + payload)
        if reply or data.draw(st.booleans()):  # the server may write an empty one
            reply += b" "
        verb, sizes = (b"HMSG", b"%d %s" % (len(headers), sizes)) if headers else (b"MSG", sizes)
        wire += b"%s %s %d %s%s\r\n%s%s\r\n" % (verb, subject, sid, reply, sizes, headers, payload)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(wire)))))

    async def read():
        client = Hearing()
        for start, end in pairwise([0, *cuts, len(wire)]):
            await client._ps.parse(wire[start:end])
        return client.heard

    assert asyncio.run(read()) == sent


async def test_what_a_lost_connection_left_unread_is_dropped():
    client = Hearing()
    client._listeners[3] = lambda *_: client._ps.reset()
    await client._ps.parse(b"MSG a 3 0\r\n\r\nMSG old 1 0\r\n\r\nMSG cut 1 900\r\nab")
    await client._ps.parse(b"MSG new 1 2\r\nhi\r\n")
    assert client.heard == [(b"new", b"", b"", b"hi")]


async def test_a_payload_cannot_pass_for_the_end_of_its_own_line():
    client = Hearing()
    await client._ps.parse(b"MSG a 1 4\r\nab 0\r\nMSG b 1 0\r\n\r\n")
    assert client.heard == [(b"a", b"", b"", b"ab 0"), (b"b", b"", b"", b"")]
