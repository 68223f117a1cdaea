import json
import logging

import jsonschema
import msgspec
from msgspec.structs import replace
from opentelemetry import trace
from prometheus_client.parser import text_string_to_metric_families

from loopsteer.events.commands import COMMANDS
from loopsteer.events.definition import Failover
from loopsteer.events.queries import QUERIES
from loopsteer.events.subjects import identity_for
from loopsteer.events.team import AUTH
from loopsteer.services.telemetry.logs import JsonFormatter
from tests.harness.probes import get
from tests.harness.processes import ROOT, Nats, Service, free_port
from tests.harness.samples import ASSISTANT, GATEWAY, WITH_FALLBACKS
from tests.harness.waiting import collect, until


async def test_readiness_follows_the_journal_and_liveness_does_not(spawn, tmp_path):
    nats, port = spawn(Nats(tmp_path)), free_port()
    spawn(Service(tmp_path, nats.url, "--http-port", port))

    async def ready_is(status):
        return (await get(port, "/readyz"))[0] == status

    await until(lambda: ready_is(200))
    nats.kill()
    await until(lambda: ready_is(503))
    assert (await get(port, "/healthz"))[0] == 200
    nats.start()
    await until(lambda: ready_is(200))


async def test_metrics_count_outcomes_under_bounded_labels(site):
    await site.serve(http=("127.0.0.1", port := free_port()))
    steer = await site.client()
    await steer.define(ASSISTANT)
    loop = await steer.start("secret-name", definition="assistant")
    for subject in ("cmd.secret-verb.a.ana", "cmd.stop.nobody.ana"):
        await site.ask(subject)
    async with loop.turn():
        await collect(steer.turns(loop.id))
        _, text = await get(port, "/metrics")
    found = {
        (s.name, *sorted(s.labels.values())): s.value
        for f in text_string_to_metric_families(text)
        for s in f.samples
    }
    assert found["loopsteer_commands_total", "applied", "start"] == 1
    assert found["loopsteer_commands_total", "stop", "unknown_loop"] == 1
    assert found["loopsteer_request_seconds_count", "cmd", "define"] == 1
    assert (found["loopsteer_open_turns",], found["loopsteer_projection_lag_records",]) == (1, 0)
    assert "secret" not in text


async def test_a_refusal_is_one_json_line_with_its_actor(site, loop, caplog):
    caplog.set_level(logging.INFO, "loopsteer")
    await site.ask("cmd.set_mode.a.eve@example.com", {"mode": "x\n\x1b[2J\u2028"})
    [line] = [line for line in map(JsonFormatter().format, caplog.records) if "eve@" in line]
    assert line.isascii() and line.isprintable()
    assert (
        json.loads(line).items()
        >= {"message": "refused", "actor": "eve@example.com", "kind": "invalid_mode"}.items()
    )


async def test_trace_context_passes_from_a_command_into_its_record(site, steer, loop):
    context = trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(context)):
        await loop.set_mode("review")
    await site.ask("cmd.set_mode.a.ana", {"mode": "work"}, headers={"traceparent": "not one"})
    assert [r.traceparent for r in await collect(steer.history("a", after=1))] == [
        f"00-{0xABC:032x}-{0xDEF:016x}-01",
        None,
    ]


async def test_real_traffic_matches_the_asyncapi_document(site, steer, loop):
    document = json.loads((ROOT / "docs/asyncapi.json").read_text())

    def check(body, message):
        payload = document["components"]["messages"][message]["payload"]
        jsonschema.validate(body, payload | {"components": document["components"]})

    plain = json.loads(msgspec.json.encode({"definition": ASSISTANT, "entries": [GATEWAY]}))
    await steer.define(replace(WITH_FALLBACKS, name="fragile", failover=Failover(after=2)))
    for name in "xy":
        async with (await steer.start(name, definition="fragile")).turn() as turn:
            turn.record(failure={"kind": "server"})
    [failover] = await until(lambda: collect(steer.overrides()))
    proposing = {"labels": {"a": "b"}, "propose": True}
    ids = [(await site.ask("cmd.label.x.bo", proposing))["proposal"]["id"] for _ in range(2)]
    token = dict.fromkeys(("issued_at", "expires_at"), "2027-01-01T00:00:00Z")
    requests = {
        f"cmd.keep_failover.{failover.name}.ana": {"expires_in": 60},
        f"cmd.end_failover.{failover.name}.ana": {},
        "cmd.spend_limit.l.ana": {"select": {"selector": "team=none"}, "dollars": 5},
        "cmd.spend_grant.a.ana": {"lease_id": "l", "serial": 1, "asks": [{"limit": "l"}]},
        "query.spend_limits": {},
        "query.spend_limit.l": {"at_version": 1},
        "cmd.remove_spend_limit.l.ana": {},
        "cmd.define.assistant.ana": {"definition": plain["definition"]},
        "cmd.catalog.c.ana": {"entries": plain["entries"]},
        "cmd.start.b.ana": {"definition": "assistant"},
        "cmd.set_mode.a.ana": {"mode": "review"},
        "cmd.change.a.ana": {"changes": [{"effort": "high"}]},
        "cmd.redefine.a.ana": {"labels": {}},
        "cmd.turn_start.a.ana": {"turn": "t"},
        "cmd.interrupt.a.ana": {},
        "cmd.turn_renew.a.ana": {"turn": "t"},
        "cmd.turn_end.a.ana": {"turn": "t", "outcome": "done"},
        "cmd.override.o.ana": {"select": {"all": True}, "set": {"mode": "nope"}},
        "query.override.o": {},
        "cmd.revert.o.ana": {},
        "cmd.report.a.ana": {"requests": [{"loop": "a", "turn": "t"}]},
        "cmd.score.a.ana": {"turn": "t", "scores": {"helpful": 1}},
        "cmd.label.a.ana": {"labels": {"team": "pay", "env": None}},
        "cmd.rollout.assistant.ana": {"revision": 1},
        "query.usage": {"by": ["label:team", "day"]},
        "cmd.stop.b.ana": {},
        "cmd.restart.b.ana": {"definition": "assistant"},
        f"cmd.approve.{ids[0]}.ana": {},
        f"cmd.reject.{ids[1]}.ana": {},
        f"cmd.sign_on.{identity_for('bo')}.{AUTH}": {"actor": "bo", "groups": ["g"], **token},
        "cmd.set_teams.all.ana": {"teams": {"t": {"members": ["ana"], "admin": True}}},
        "query.whoami": {"actor": "bo"},
        "query.versions": {"loops": ["a"]},
        "query.news": {"follower": "f", "number": 1, "loops": ["a"]},
        "query.resolve.c": {"agent": "worker"},
        "query.resolve_target.c": {"agent": "worker", "effort": "low", "target_alias": "big@low"},
    }
    whole = (
        "handle.a",
        "loops",
        "definition.assistant",
        "catalog.c",
        "history.a",
        "journal",
        "turn_journal",
        "turns.a",
        "overrides",
        *("status", "models", "definitions", "rollout.assistant", "log", "fleet_turns"),
        *("teams", "proposals", f"proposal.{ids[0]}"),
        *("summary", "incidents", "choices"),
    )
    requests |= {f"query.{subject}": {} for subject in whole}
    assert len(requests) == len(COMMANDS) + len(QUERIES)
    for subject, body in requests.items():
        key = "_".join(subject.split(".")[:2])
        check(body, next(iter(document["channels"][key]["messages"])))
        check(
            await site.ask(subject, body),
            document["operations"][key]["reply"]["messages"][0]["$ref"].rpartition("/")[2],
        )
    check(await site.ask("query.handle.nobody"), "Refused")
    for entry in await collect(steer.journal()) + await collect(steer.journal(turns=True)):
        check(json.loads(entry.stored), type(entry.record.data).__name__)


async def test_records_carry_the_content_type_of_cloudevents(site, loop):
    events = await site.nats.subscribe(site.subjects.events())
    await site.flush()
    async with loop.turn():
        await loop.set_mode("review")
    stored = [
        await site.nats.jsm().get_msg(stream, 1)
        for stream in (site.subjects.journal_stream, site.subjects.turns_stream)
    ]
    for message in (*stored, await events.next_msg(10)):
        assert message.headers["Content-Type"] == "application/cloudevents+json"
