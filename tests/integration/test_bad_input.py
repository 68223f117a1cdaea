import asyncio
import json
import math

import pytest

from loopsteer.client import ChangeModel, Definition, Mode
from loopsteer.domain import Sampling
from loopsteer.events.value import now
from loopsteer.services.api import intake
from tests.harness.samples import FAST
from tests.harness.waiting import refused, until

CHANGE, START = "cmd.change.a.ana", "cmd.start.b.ana"
BAD = [
    (CHANGE, b"", "bad_request", "empty"),
    (CHANGE, b'{"changes": [', "bad_request", "not JSON"),
    (CHANGE, b'{"reason": "\xff"}', "bad_request", "not JSON"),
    (CHANGE, b'{"reason": "\\ud800"}', "bad_request", "not JSON"),
    (CHANGE, b"[]", "bad_request", "Expected `object`"),
    (CHANGE, b"[" * 60_000, "bad_request", "nested"),
    (CHANGE, b"{}", "bad_request", "changes"),
    (CHANGE, b" " * 70_000, "too_large", "65,536"),
    (CHANGE, {"changes": [{"effort": 3}]}, "bad_request", "changes[0].effort"),
    (CHANGE, {"changes": [{}]}, "bad_request", "exactly one"),
    (CHANGE, {"changes": [{"mode": "", "effort": "low"}]}, "bad_request", "exactly one"),
    (
        CHANGE,
        {"changes": [{"model": {"name": "x", "api_key": "s3cret"}}]},
        "bad_request",
        "changes[0].model.api_key",
    ),
    (CHANGE, {"changes": [{"model": {"origin": "x"}}]}, "bad_request", "custom"),
    (
        CHANGE,
        {"changes": [{"model": {"limits": {"window_tokens": 10**30}}}]},
        "bad_request",
        "window_tokens",
    ),
    (CHANGE, {"changes": [{"effort": "low"}] * 65}, "too_large", "64"),
    (CHANGE, {"changes": [], "if_version": "1"}, "bad_request", "if_version"),
    (CHANGE, {"changes": [], "deadline": "2030-01-01T00:00:00"}, "bad_request", "timezone"),
    (CHANGE, {"changes": [], "reason": "é" * 513}, "too_large", "1,024"),
    (CHANGE, {"changes": [], "command_id": "x" * 129}, "too_large", "128"),
    (START, {"definition": "assistant", "lables": {}}, "bad_request", "labels"),
    (START, {"definition": "a.b"}, "bad_request", "definition"),
    (
        START,
        {"definition": "assistant", "labels": {str(n): "" for n in range(33)}},
        "too_large",
        "32",
    ),
    ("cmd.define.d.ana", {"definition": {"name": "e"}}, "bad_request", "subject"),
    ("cmd.define.d.ana", b" " * 600_000, "too_large", "524,288"),
    ("cmd.turn_start.a.ana", {"turn": "t", "lease": 0}, "bad_request", "lease"),
    ("cmd.turn_end.a.ana", {"turn": "t", "outcome": "ok"}, "bad_request", "interrupted"),
    (
        "cmd.turn_end.a.ana",
        {"turn": "t", "outcome": "done", "usage": {"a": json.loads("[" * 99 + "]" * 99)}},
        "bad_request",
        "nested",
    ),
    ("cmd.override.o.ana", {"select": {}, "set": {"mode": ""}}, "bad_request", "all"),
    ("cmd.override.o.ana", {"select": {"all": True}, "set": {}}, "bad_request", "set"),
    (
        "cmd.override.o.ana",
        {"select": {"all": True}, "set": {"effort": "x"}},
        "invalid_effort",
        "low",
    ),
    (
        "cmd.override.o.ana",
        {"select": {"all": True}, "set": {"mode": ""}, "expires_at": "9999-12-31T23:59:59-10:00"},
        "bad_request",
        "range",
    ),
    ("cmd.chnage.a.ana", {}, "bad_request", "set_mode"),
    ("cmd.stop.a", {}, "bad_request", "actor"),
    ("cmd.stop.*.ana", {}, "bad_request", "letters"),
    ("cmd.stop.a.>", {}, "bad_request", "actor"),
    ("cmd.stop." + "a" * 3000 + ".ana", {}, "bad_request", "128"),
    ("query.handle.a.b", {}, "bad_request", "letters"),
    ("query.handle", {}, "bad_request", "name"),
    ("query.handle.a", {"at_version": 0}, "unknown_version", "1 to 1"),
    ("query.loops", {"limit": 0}, "bad_request", "limit"),
]


async def test_bad_input_gets_a_typed_reply_and_changes_nothing(site, loop):
    for subject, body, kind, hint in BAD:
        error = (await site.ask(subject, body))["error"]
        assert (error["kind"], hint in error["message"]) == (kind, True), (subject[:40], error)
        assert len(json.dumps(error)) < 2000
        assert "s3cret" not in json.dumps(error)
    assert await site.journal_length() == 2


@pytest.mark.parametrize(
    "reply",
    [
        "{}.journal.loop.a",
        "{}.cmd.stop.a.root",
        "{}.turns.a",
        "other.journal.loop.a",
        "$JS.API.INFO",
        "x" * 2000,
    ],
)
async def test_a_command_with_a_reply_subject_of_ours_is_dropped(site, loop, reply):
    await site.nats.publish(
        f"{site.prefix}.cmd.set_mode.a.ana", b'{"mode": "review"}', reply.format(site.prefix)
    )
    after = await site.ask("cmd.set_mode.a.ana", {"mode": "work"})
    assert (after["changed"], await site.journal_length()) == (False, 2)


@pytest.mark.parametrize(
    "frame",
    [
        b"PUB %s.cmd.stop.\xff\xfe.ana _INBOX.x 2\r\n{}\r\n",
        b"PUB %s.cmd.stop.a\x0cb.ana _INBOX.x 2\r\n{}\r\n",
        b"HPUB %s.cmd.nope.a.ana _INBOX.x 4 6\r\nxx\r\n{}\r\n",
        b"HPUB %s.cmd.nope.a.ana _INBOX.x 16 18\r\nNATS/1.0 \xff\xff\xff\r\n\r\n{}\r\n",
    ],
)
async def test_bytes_that_upset_nats_py_still_get_a_reply(site, loop, frame):
    host, port = site.url.removeprefix("nats://").split(":")
    reader, writer = await asyncio.open_connection(host, int(port))
    writer.write(
        b'CONNECT {"headers":true,"verbose":false}\r\nSUB _INBOX.x 1\r\n'
        + frame % site.prefix.encode()
    )
    await asyncio.wait_for(reader.readuntil(b'"bad_request"'), 20)
    writer.close()


async def test_the_client_refuses_what_would_cost_it_its_connection(steer, loop):
    for name in ("a b", "a.b", "a\r\nPUB x 0", "*", "", "a" * 5000):
        with refused("bad_request"):
            await steer.handle(name)
    with refused("too_large"):
        await loop.change(ChangeModel("x" * 2_000_000))
    with refused("bad_request"):
        await loop.set_mode("\udcff")
    assert (await loop.set_mode("review")).changed


async def test_a_wrong_argument_is_refused_before_anything_is_sent(site, steer, loop):
    for call in (
        loop.set_mode("review", wait="60s"),
        loop.change([ChangeModel("fast")]),
        loop.turn(lease="30s").__aenter__(),
        steer.start("b", definition="assistant", labels=["env=prod"]),
        steer.override("o", all=True, mode="review", wait="60s"),
        steer.override("o", all=True, mode="review", percent=math.nan),
        steer.override("o", all=True, mode="review", expires_in=math.inf),
        steer.override("o", all=True, mode="review", expires_in=60, expires_at=now()),
    ):
        with refused("bad_request"):
            await call
    with refused("bad_request", field="temperature"):
        Sampling(temperature=math.nan)
    assert await site.journal_length() == 2


async def test_a_definition_whose_record_would_not_fit_is_not_journalled(site, steer):
    modes = [Mode(name=f"m{n}") for n in range(5000)]
    with refused("too_large"):
        await steer.define(Definition(name="d", model=FAST, modes=modes, initial_mode="m0"))
    assert await site.journal_length() == 1


async def test_past_its_capacity_the_service_says_overloaded_and_recovers(site, loop, monkeypatch):
    monkeypatch.setattr(intake, "MOST_IN_FLIGHT", 8)
    bodies = ({"changes": [{"model": {"provider": "acme", "name": f"m{n}"}}]} for n in range(300))
    replies = await asyncio.gather(*(site.ask(CHANGE, body) for body in bodies))
    kinds = [reply["error"]["kind"] for reply in replies if not reply["ok"]]
    assert {*kinds} == {"overloaded"}
    await until(lambda: loop.version == 1 + 300 - len(kinds))
    assert (await loop.set_mode("review")).handle.version == 2 + 300 - len(kinds)
