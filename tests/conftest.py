import asyncio
import gc
import json
import secrets
import signal
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from tempfile import TemporaryDirectory

import nats
import pytest
from hypothesis import HealthCheck, settings

from loopsteer.cli import pytest_plugin
from loopsteer.client import connect
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream.setup import journal_config
from loopsteer.services.replica import Settings, serve
from loopsteer.transport.endpoint import Endpoint
from tests.harness.forked import COMMAND_LINE, fork_servers
from tests.harness.processes import FORKING_PYTHON, ROOT, Nats, loopsteer
from tests.harness.samples import ASSISTANT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[*HealthCheck],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--docker", action="store_true", help="take the shared NATS from testcontainers"
    )


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, which our processes would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput"):  # xdist's workers share their controller's
        config.add_cleanup((stack := ExitStack()).close)
        folder = stack.enter_context(TemporaryDirectory())
        stack.enter_context(fork_servers(folder, ROOT, eager=bool(config.option.numprocesses)))
    pytest_plugin._LOOPSTEER = *FORKING_PYTHON, *COMMAND_LINE  # the docs' test runs it unchanged


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking all the frameworks and SDKs, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Orders the tests for xdist's workers, so that no core idles and no worker ends alone.

    Those with real processes mostly wait, so they are spread among the integration tests, which
    compute. The quick unit tests come last. A module's own fixture is set up by one worker.
    """
    if not hasattr(config, "workerinput"):
        return
    places = {}
    for folders, last in (("web", "e2e"), 0.85), (("integration",), 1):
        found = [it for folder in folders for it in items if it.path.parent.name == folder]
        places |= {it: last * n / len(found) for n, it in enumerate(found)}
    items.sort(key=lambda item: places.get(item, 1))
    for item in items:
        if any(it[-1].scope == "module" for it in item._fixtureinfo.name2fixturedefs.values()):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_runtest_setup():
    """Begins no test just before midnight in UTC, when days and spend limits' windows end."""
    if (left := -time.time() % 86400) < 60:
        time.sleep(left + 1)


@pytest.fixture(scope="session")
def nats_url(request, tmp_path_factory):
    """One server for many tests, each under a prefix of its own."""
    if request.config.getoption("--docker"):
        from testcontainers.nats import NatsContainer

        with NatsContainer("nats:2.10.27").with_command("-js -m 8222") as container:
            yield container.nats_uri()
    else:
        server = Nats(tmp_path_factory.mktemp("nats")).start()
        yield server.url
        server.kill()


@pytest.fixture
def caplog(caplog):
    """Without what asyncio says of an earlier test's tasks as they are freed."""
    gc.collect()
    return caplog


@pytest.fixture
def spawn():
    """Starts a process, and ends it with the test."""
    processes = []

    def spawn(process):
        processes.append(process)
        return process.start()

    yield spawn
    for process in reversed(processes):
        process.kill()


class Site:
    """A journal of the test's own, with replicas in the test's process."""

    def __init__(self, url, stack, nc):
        self.url, self.nats, self._stack = url, nc, stack
        self.prefix = f"t{secrets.token_hex(5)}"
        self.subjects = Subjects(self.prefix)

    @asynccontextmanager
    async def replica(self, url=None, **options):
        settings = Settings(
            endpoint=Endpoint(server=url or self.url), subjects=self.subjects, **options
        )
        ready, stop = asyncio.Event(), asyncio.Event()
        running, waiting = (
            asyncio.create_task(serve(settings, ready, stop)),
            asyncio.create_task(ready.wait()),
        )
        await asyncio.wait([running, waiting], return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
        try:
            if not running.done():
                yield
        finally:
            stop.set()
            await running

    async def serve(self, url=None, **options):
        await self._stack.enter_async_context(self.replica(url, **options))

    def connect(self, url=None, actor="ana", **options):
        return connect(url or self.url, actor=actor, prefix=self.prefix, **options)

    async def client(self, url=None, **options):
        return await self._stack.enter_async_context(self.connect(url, **options))

    async def ask(self, subject, body=None, **options):
        """As a program in another language would."""
        data = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        reply = await self.nats.request(f"{self.prefix}.{subject}", data, timeout=30, **options)
        return json.loads(reply.data)

    async def cli(self, *arguments, **options):
        return await asyncio.to_thread(
            loopsteer, *arguments, "--prefix", self.prefix, url=self.url, **options
        )

    async def store(self, *lines, **settings):
        """Makes the journal by hand."""
        config = journal_config(self.subjects, 1) | settings
        await self.nats.request(
            f"$JS.API.STREAM.CREATE.{config['name']}", json.dumps(config).encode(), 10
        )
        for line in lines:
            aggregate = json.loads(line)["id"].rpartition(".")[0]
            await self.nats.jetstream().publish(self.subjects.journal(aggregate), line)

    async def flush(self):
        """Returns once NATS has seen all that was sent. nats-py's own can overtake a subscribe."""
        await self.nats.jsm().account_info()

    async def journal_length(self):
        return (await self.nats.jsm().stream_info(self.subjects.journal_stream)).state.messages


@pytest.fixture
async def new_site(nats_url):
    async with AsyncExitStack() as stack:

        async def new_site(url=nats_url):
            nc = await nats.connect(url)
            stack.push_async_callback(nc.close)
            return Site(url, stack, nc)

        yield new_site


@pytest.fixture
async def site(new_site):
    return await new_site()


@pytest.fixture
async def steer(site):
    await site.serve()
    steer = await site.client()
    await steer.define(ASSISTANT)
    return steer


@pytest.fixture
async def loop(steer):
    return await steer.start("a", definition="assistant", labels={"env": "prod"})
