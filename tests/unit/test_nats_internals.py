"""Fails when nats-py moves a private part that we override or set."""

import inspect

import pytest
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
    assert all(
        f"{name}.match(" in inspect.getsource(parser.Parser) for name in ("MSG_RE", "HMSG_RE")
    )
    assert {"aiohttp", "multidict"} <= vars(transport).keys()


def test_no_other_module_reaches_into_nats_py():
    folders = ["events", "domain", "projections", "transport", "client", "services", "cli"]
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    marks = "nats._", "nats.protocol", "nats.options["
    reaching = [file.name for file in files if any(mark in file.read_text() for mark in marks)]
    assert reaching == ["nats_internals.py"]


@pytest.mark.parametrize("value", ["a\r\nNats-Rollup: all", "a\nb", "a\rb"])
async def test_a_header_cannot_hold_a_line_break(value):
    with pytest.raises(ValueError, match="line break"):
        await NatsClient()._send_publish("a", "", b"", 0, {"tracestate": value})
