"""A replica believes where the journal ends only from a leader that cannot have been replaced."""

from time import monotonic

import pytest

from loopsteer.services.jetstream.leader import LEASE, Leader
from loopsteer.services.jetstream.stream import NANOSECONDS, Cluster, Peer, Stream
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link


def led_by(name, *silent_for):
    """A leader, and the seconds since it heard from each other node."""
    peers = (Peer(f"peer{n}", active=int(s * NANOSECONDS)) for n, s in enumerate(silent_for))
    return Cluster(leader=name, replicas=tuple(peers))


@pytest.fixture
async def believes(site):
    """Asks a real stream, whose answer is made to tell of the given cluster."""

    class Replicated(Stream):
        async def info(self):
            info = await super().info()
            info.cluster = self.cluster
            info.config["num_replicas"] = 1 + len(self.cluster.replicas)
            return info

    await site.store()
    async with Link.open(Endpoint(server=site.url)) as link:
        stream = Replicated(link, site.subjects.journal_stream)
        leader = Leader(stream, lambda: None, keeps_time=False)

        async def believes(cluster):
            stream.cluster = cluster
            return await leader.ask() is not None

        yield believes


async def test_each_new_leader_is_asked_a_second_time_half_a_second_later(believes):
    for name in "ab":
        asked_at = monotonic()
        assert not await believes(led_by(name, 0.1, 0.1))
        assert monotonic() - asked_at > 0.45
        assert await believes(led_by(name, 0.1, 0.1))


async def test_a_new_leader_that_cannot_hear_every_node_waits_out_the_old_ones_lease(believes):
    asked_at = monotonic()
    assert not await believes(led_by("a", 0.1, 9))
    assert monotonic() - asked_at > LEASE - 0.05
    assert await believes(led_by("a", 0.1, 9))


@pytest.mark.parametrize(
    ("enough", "too_few"), [((1.9, 9), (2.1, 9)), ((1, 1, 9, 9), (1, 9, 9, 9))], ids=["3", "5"]
)
async def test_a_leader_must_have_heard_from_most_nodes_within_2_s(believes, enough, too_few):
    await believes(led_by("a", *[0.1] * len(enough)))
    assert await believes(led_by("a", *enough))
    assert not await believes(led_by("a", *too_few))
