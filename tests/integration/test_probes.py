"""/healthz and /readyz of the console and the gateway, as a kubelet asks for them."""

import asyncio
from functools import partial

import httpx2

from loopsteer.transport.endpoint import Endpoint
from loopsteer.web.server import listen, serving
from tests.harness.gateway import gateway_for
from tests.harness.processes import Nats
from tests.harness.waiting import until


async def get(url, path):
    """With no login, and with the pod's address as its Host."""
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=60) as http:
        return await http.get(url + path, headers={"Host": "10.42.0.7:8800"})


async def becomes(status, url):
    async def has_it():
        assert (await get(url, "/healthz")).text == "ok\n"
        return (await get(url, "/readyz")).status_code == status

    await until(has_it, 60)


async def test_idle_servers_are_ready_only_while_the_service_answers(site):
    console = serving(listen("127.0.0.1", 0), Endpoint(server=site.url), site.prefix)
    async with console as web, gateway_for(await site.client()) as gateway:
        both = [partial(becomes, url=url) for url in (web, gateway.url)]
        await asyncio.gather(*(each(503) for each in both))
        async with site.replica():
            await asyncio.gather(*(each(200) for each in both))
        await asyncio.gather(*(each(503) for each in both))
        assert (await get(web, "/")).status_code == 403  # only the probes take any Host


async def test_a_console_with_no_login_of_its_own_is_ready_while_a_node_is_up(spawn, tmp_path):
    users = "authorization { user: ana, password: s3cret }"
    nodes = [spawn(Nats(tmp_path / name, users, jetstream=False)) for name in "ab"]
    endpoint = Endpoint(server=",".join(node.url for node in nodes))
    async with serving(listen("127.0.0.1", 0), endpoint, "loopsteer") as web:
        nodes[0].kill()
        await becomes(200, web)
        nodes[1].kill()
        await becomes(503, web)
        assert (await get(web, "/readyz")).text == "NATS cannot be reached\n"
        nodes[1].start()
        await becomes(200, web)
