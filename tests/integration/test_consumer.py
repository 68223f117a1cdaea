from loopsteer.services.jetstream import consumer
from loopsteer.services.jetstream.stream import Stream
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from tests.harness.waiting import until


async def test_a_read_gets_through_wherever_a_pulls_byte_limit_falls(site, monkeypatch):
    """At one of these sizes the messages fill a pull exactly, and the server then says nothing."""
    await site.store()
    for _ in range(100):
        await site.nats.jetstream().publish(site.subjects.journal("loop.a"), b"x")
    async with Link.open(Endpoint(server=site.url)) as link:
        stream = Stream(link, site.subjects.journal_stream)
        for size in range(2000, 2130):  # more than one message's width
            monkeypatch.setattr(consumer, "_PAGE_BYTES", size)
            records = consumer.read(stream, site.subjects.journal(), 0, 100)
            assert (await until(lambda records=records: anext(records))).position == 1
            await records.aclose()
