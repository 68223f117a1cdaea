import pytest

from loopsteer.client import connect
from tests.harness.processes import Nats, Service
from tests.harness.samples import ASSISTANT


@pytest.fixture
def nats(spawn, tmp_path):
    return spawn(Nats(tmp_path / "nats"))


@pytest.fixture
def replicas(spawn, tmp_path, nats):
    return [spawn(Service(tmp_path, nats.url)) for _ in range(2)]


@pytest.fixture
async def steer(nats, replicas):
    async with connect(nats.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        yield steer
