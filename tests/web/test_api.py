import asyncio
import json
import re
import subprocess
from contextlib import AsyncExitStack

import pytest
from jsonschema import Draft202012Validator

from loopsteer.client import ChangeModel
from loopsteer.events.queries import QUERIES, GetSummary
from loopsteer.events.replies import SummaryReply
from loopsteer.web.api.addresses import path_of
from loopsteer.web.api.events import MOST_FOR_A_USER
from tests.harness.processes import ROOT, clean_environment, loopsteer
from tests.harness.samples import GATEWAY, numbered
from tests.harness.waiting import collect, until
from tests.web.conftest import PASSWORD, web_as_a_process


async def test_each_outcome_has_its_status(site, loop, http):
    async def post(path, body, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        return await http.post(f"/v1/loops/{path}", json=body, headers=headers)

    first = await post("a/set_mode", {"mode": "review"}, "k")
    assert (first.status_code, first.json()["handle"]["updated_by"]) == (200, "ana")
    assert (await post("a/set_mode", {"mode": "review"}, "k")).json() == first.json()
    for status, *request in (
        (400, "a/set_mode", {"mood": "work"}),
        (400, "a/stop?dry_run=true", {}),
        (400, "a/stop", {"command_id": "one"}, "another"),
        (400, "a.b/stop", {}),
        (404, "nobody/stop", {}),
        (404, "a/explode", {}),
        (409, "a/set_mode", {"mode": "work"}, "k"),
        (409, "a/set_mode", {"mode": "work", "if_version": 1}),
        (413, "a/stop", {"reason": "x" * 100_000}),
        (422, "a/set_mode", {"mode": "nope"}),
    ):
        reply = await post(*request)
        assert (reply.status_code, reply.json()["ok"]) == (status, False), reply.text
    for query in ("limit=x", "limit=0", "nope=1", "labels=env", "mode=a&mode=b", "selector=a>b"):
        assert (await http.get(f"/v1/loops?{query}")).status_code == 400, query
    assert await site.journal_length() == 3


async def test_no_service_is_503_and_a_silent_one_504(site, http):
    assert (await http.post("/v1/loops/a/stop", json={})).status_code == 503
    await site.nats.subscribe(f"{site.prefix}.cmd.>")
    await site.flush()
    reply = await http.post("/v1/loops/a/stop", json={})
    assert (reply.status_code, reply.json()["error"]["kind"]) == (504, "outcome_unknown")


async def test_every_query_answers_as_the_openapi_document_says(steer, loop, http):
    await steer.publish_catalog("c", [GATEWAY])
    await steer.override("o", all=True, model="fast", wait=30)
    async with loop.turn():
        pass
    openapi = (await http.get("/openapi.json")).json()
    names = {"loops": "a", "definitions": "assistant", "catalogs": "c", "overrides": "o"}
    await steer.spend_limit("cap", all=True, dollars=1)
    names["spend_limits"] = "cap"
    names["proposals"] = (await loop.set_mode("review", propose=True)).proposal.id
    given = {
        "versions": "loops=a&loops=b",
        "news": "loops=a&follower=f&number=1",
        "resolve": "agent=worker",
        "resolve_target": "agent=worker&effort=medium&target_alias=big",
        "usage": "by=model&by=label:env",
    }
    for what, query in QUERIES.items():
        path = path_of(query)
        reply = await http.get(
            path.format(name=names.get(path.split("/")[2])), params=given.get(what)
        )
        assert reply.status_code == 200, reply.text
        schema = openapi["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]
        Draft202012Validator(schema["schema"] | {"components": openapi["components"]}).validate(
            reply.json()
        )


async def test_the_summary_sets_what_is_wanted_against_what_runs(steer, loop):
    async def summary():
        reply = await steer.query(GetSummary(), SummaryReply)
        return {(g.model, g.status): (g.loops, g.turns) for g in reply.groups}, reply.behind

    assert await summary() == ({("balanced", "running"): (1, 0)}, 0)
    await (await steer.start("b", definition="assistant")).stop()
    async with loop.turn():
        await loop.change(ChangeModel("fast"))
        assert await summary() == (
            {
                ("balanced", "running"): (0, 1),
                ("fast", "running"): (1, 0),
            },
            1,
        )
    assert (await steer.query(GetSummary(), SummaryReply)).stopped == 1


@web_as_a_process
async def test_nats_decides_who_may_do_what(site, loop, web, http):
    for login in (None, ("ana", ""), ("", ""), ("ana", "wrong"), ("nobody", PASSWORD)):
        reply = await http.get("/v1/loops", auth=login)
        assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")
    auditor = "auditor", PASSWORD
    assert (await http.get("/v1/loops/a", auth=auditor)).status_code == 200
    assert (await http.post("/v1/loops/a/stop", json={}, auth=auditor)).status_code == 403
    assert await site.journal_length() == 2
    assert PASSWORD not in web.output


async def test_failed_logins_pause_even_the_right_password(steer, http):
    assert (await http.get("/v1/loops")).status_code == 200
    guesses = await asyncio.gather(*(http.get("/v1/loops", auth=("ana", f"{n}")) for n in range(8)))
    assert sorted(reply.status_code for reply in guesses) == [401] * 5 + [429] * 3
    assert (await http.get("/v1/loops")).status_code == 429
    assert (await http.get("/v1/loops", auth=("bob", PASSWORD))).status_code == 200


async def test_other_sites_and_forged_forms_are_refused(site, loop, http):
    for headers in (
        {"Host": "elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
    ):
        assert (await http.post("/v1/loops/a/stop", json={}, headers=headers)).status_code == 403
    login = {"user": "ana", "password": PASSWORD}
    assert (await http.post("/login", data=login)).status_code == 403
    page = await http.get("/login")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    before, token = dict(http.cookies), re.search(r'name="csrf" value="(\w+)"', page.text)[1]
    done = await http.post("/login?next=//elsewhere.example", data=login | {"csrf": token})
    assert (done.headers["location"], dict(http.cookies) != before) == ("/", True)
    assert "HttpOnly" in done.headers["set-cookie"] and PASSWORD not in done.headers["set-cookie"]
    stop = {"verb": "stop", "name": "a", "reason": "forged", "command_id": "1", "csrf": token}
    assert (await http.post("/change", data=stop)).status_code == 403
    assert (await http.post("/v1/loops/a/stop", json={}, auth=None)).status_code == 401
    assert await site.journal_length() == 2


def test_with_no_passwords_it_will_not_be_published(nats_url):
    done = loopsteer("web", "--port=0", "--public-url=https://steer.example.com", url=nats_url)
    assert (done.returncode, "checks no passwords" in done.stderr) == (1, True)
    assert loopsteer("web", "--user=ana", url=nats_url).returncode == 2


async def test_a_stream_that_is_cut_resumes_with_no_gap_or_repeat(loop, web, http):
    async def read(count, cursor):
        versions = []
        async with http.stream("GET", "/v1/events", headers={"Last-Event-ID": cursor}) as stream:
            async for line in stream.aiter_lines():
                field, _, value = line.partition(": ")
                cursor = value if field == "id" else cursor
                versions += [json.loads(value)["version"]] if field == "data" else []
                if not line and len(versions) == count:
                    break
        return versions, cursor

    async def write():
        for number in range(60):
            await loop.change(ChangeModel(numbered(number)))

    seen, cursor = await read(0, "")
    writing = asyncio.create_task(write())
    for count in (1, 7, 22, 30):
        versions, cursor = await read(count, cursor)
        seen += versions
    await writing
    assert seen == [*range(2, 62)]
    for status, bad in ((400, "x"), (409, "another:1"), (409, "999")):
        assert (await http.get("/v1/events", headers={"Last-Event-ID": bad})).status_code == status


@web_as_a_process
async def test_streams_are_bounded_and_do_not_hold_a_shutdown_up(steer, web, http):
    async def opens():
        async with http.stream("GET", "/v1/events") as stream:
            return stream.status_code == 200

    async with AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(http.stream("GET", "/v1/events"))
            for _ in range(MOST_FOR_A_USER + 1)
        ]
        assert [stream.status_code for stream in streams] == [200] * MOST_FOR_A_USER + [429]
        await streams[0].aclose()
        await until(opens)
        assert await asyncio.to_thread(web.stop) == 0
    assert "error" not in web.output.lower()


@pytest.mark.javascript
async def test_an_agent_in_javascript_takes_a_turn_with_only_fetch(steer, web):
    env = clean_environment(LOOPSTEER_URL=web.url, NATS_USER="bob", NATS_PASSWORD=PASSWORD)
    command = ["node", ROOT / "examples/javascript/turn.js", "js-1", "assistant"]
    said = await asyncio.to_thread(subprocess.check_output, command, env=env, text=True)
    assert "large at effort medium" in said
    assert [(t.actor, t.outcome) for t in await collect(steer.turns("js-1"))] == [("bob", "done")]
