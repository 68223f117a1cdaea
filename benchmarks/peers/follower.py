"""Reads the whole journal as fast as nats-py can, and only decodes its JSON."""

import asyncio
import sys

import msgspec
import nats
import uvloop
from nats.aio.msg import Msg

BATCH = 2000


async def main(url: str) -> None:
    connection = await nats.connect(url)
    manager, inbox, done = connection.jsm(), connection.new_inbox(), asyncio.Event()
    consumer = await manager.add_consumer("LOOPSTEER", ack_policy="none", mem_storage=True)
    left = consumer.num_pending

    async def pull() -> None:
        subject = f"$JS.API.CONSUMER.MSG.NEXT.LOOPSTEER.{consumer.name}"
        await connection.publish(subject, b'{"batch":%d}' % BATCH, inbox)

    async def on_record(record: Msg) -> None:
        nonlocal left
        msgspec.json.decode(record.data)
        left -= 1
        if left == 0:
            done.set()
        elif left % BATCH == 0:
            await pull()

    await connection.subscribe(inbox, cb=on_record)
    await pull()
    await pull()  # a second request keeps the pipe full
    await done.wait()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
