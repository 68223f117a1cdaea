"""An agent's own `http_client` carries its requests, and they are steered all the same."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
import trustme

from loopsteer.client import blocking
from loopsteer.client.adapters import CannotEnforce
from loopsteer.client.adapters.openai import steered
from tests.harness.llm import MockLlm
from tests.harness.sdks import OpenAiSdk
from tests.harness.steering import only
from tests.harness.waiting import until

pytest_plugins = ["tests.harness.steering"]

ASK = {"model": "mine", "messages": [{"role": "user", "content": "go"}]}
either_client = pytest.mark.parametrize("own", [httpx2.AsyncClient, httpx2.Client])


async def close(client):
    await client.aclose() if isinstance(client, httpx2.AsyncClient) else client.close()


@asynccontextmanager
async def socks_proxy():
    """Yields its URL, and the ports on loopback that it was asked for."""
    asked = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\x05\x00")
        asked.append(int.from_bytes((await reader.readexactly(10))[8:]))
        onward = await asyncio.open_connection("127.0.0.1", asked[-1])
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await asyncio.gather(copy(reader, onward[1]), copy(onward[0], writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}", asked
    server.close()


@either_client
async def test_a_client_certificate_is_shown(start, framework, own):
    authority, serving = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(serving)
    serving.verify_mode, asking = ssl.CERT_REQUIRED, ssl.create_default_context()
    authority.configure_trust(asking)
    authority.issue_cert("agent.example").configure_cert(asking)
    async with MockLlm(serving) as llm:
        client = own(verify=asking, auth=("its", "own"))
        async with framework.steered(await start(url=llm.url), http_client=client):
            await framework.run(framework.agent())
        await close(client)
    assert [(it.model, it.key, "Be kind." in it.text) for it in llm.requests] == [
        ("one", "none", True)
    ]


@only(OpenAiSdk)
async def test_with_options_puts_a_socks_proxy_beneath_the_steering(site, start, llm, kind):
    loop = await start()

    def blocked(proxy):
        with (
            blocking.connect(site.url, prefix=site.prefix) as steer,
            steered(steer.controller("a")) as turn,
            httpx2.Client(proxy=proxy) as own,
        ):
            turn.client.with_options(http_client=own).chat.completions.create(**ASK)

    async with socks_proxy() as (proxy, asked):
        async with steered(loop) as turn, httpx2.AsyncClient(proxy=proxy) as own:
            await turn.client.copy(http_client=own).copy(timeout=9).chat.completions.create(**ASK)
        await asyncio.to_thread(blocked, proxy)
    assert ([it.model for it in llm.requests], len(asked)) == (["one", "one"], 2)


@only(OpenAiSdk)
@either_client
async def test_a_handover_still_moves_a_request_that_hangs(start, llm, kind, own):
    loop, llm.hangs, client = await start(), True, own()
    llm.trouble = lambda request: setattr(llm, "hangs", request.model == "one")
    async with steered(loop, http_client=client) as turn:
        asking = asyncio.create_task(turn.client.chat.completions.create(**ASK))
        await until(lambda: llm.requests)
        await loop.set_mode("pay", handover=True)
        assert (await asking).model == "two-served"
    await close(client)


@only(OpenAiSdk)
async def test_an_async_client_is_refused_on_another_event_loop(start, kind):
    async with httpx2.AsyncClient() as own, steered(await start(), http_client=own) as turn:
        with pytest.raises(CannotEnforce, match="blocking one"):
            await asyncio.to_thread(asyncio.run, turn.client.chat.completions.create(**ASK))
