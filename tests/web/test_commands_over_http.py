"""The command tests again, with each request that awaits a reply sent over HTTP instead."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from jsonschema import Draft202012Validator

from loopsteer.events.commands import COMMANDS
from loopsteer.events.queries import QUERIES
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from loopsteer.web.api.addresses import path_of
from loopsteer.web.server import listen, serving
from tests.integration.test_commands import *  # noqa: F403
from tests.web.conftest import PASSWORD, http_client


def parameters(body):
    return {
        name: [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
        for name, value in json.loads(body).items()
        if value is not None
    }


@pytest.fixture(autouse=True)
async def over_http(site, monkeypatch):
    web = serving(listen("127.0.0.1", 0), Endpoint(server=site.url), site.prefix)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(web)
        http = await stack.enter_async_context(http_client(url))
        openapi, sent = (await http.get("/openapi.json")).json(), []

        async def send(subject, body):
            sort, verb, name, actor, *_ = *subject.split(".", 3), None, None
            path = path_of((COMMANDS if sort == "cmd" else QUERIES)[verb])
            if sort == "cmd":
                reply = await http.post(
                    path.format(name=name), content=body, auth=(actor, PASSWORD)
                )
            else:
                reply = await http.get(path.format(name=name), params=parameters(body))
            responses = openapi["paths"][path][reply.request.method.lower()]["responses"]
            declared = responses[str(reply.status_code)]
            if "$ref" in declared:
                declared = openapi["components"]["responses"]["Refused"]
            schema = declared["content"]["application/json"]["schema"]
            Draft202012Validator(schema | {"components": openapi["components"]}).validate(
                reply.json()
            )
            sent.append(subject)
            return reply.content

        async def ask(subject, body=None):
            return json.loads(await send(subject, json.dumps(body or {}).encode()))

        over_nats, here = Link.request, asyncio.get_running_loop()

        async def request(link, subject, body, *rest, **options):
            # The web server's URL has no login in it, and a heartbeat has a thread of its own.
            is_the_tests = link.endpoint.server == site.url and asyncio.get_running_loop() is here
            if is_the_tests and subject.startswith(
                (f"{site.prefix}.cmd.", f"{site.prefix}.query.")
            ):
                return await send(subject.partition(".")[2], body)
            return await over_nats(link, subject, body, *rest, **options)

        monkeypatch.setattr(site, "ask", ask)
        monkeypatch.setattr(Link, "request", request)
        yield
        monkeypatch.undo()
    assert sent
