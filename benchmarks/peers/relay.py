"""The ceiling: takes a request, appends it with compare-and-swap, and replies. It has no rules."""

import asyncio
import sys

import msgspec
import nats
import uvloop
from nats.aio.msg import Msg


async def main(url: str, record_size: int) -> None:
    connection = await nats.connect(url)
    last: dict[str, int] = {}
    tasks: set[asyncio.Task[None]] = set()

    async def relay(request: Msg) -> None:
        subject = f"relay.journal.loop.{request.subject.split('.')[3]}"
        expect = {"Nats-Expected-Last-Subject-Sequence": str(last.get(subject, 0))}
        ack = await connection.request(subject, request.data.ljust(record_size), 10, headers=expect)
        last[subject] = msgspec.json.decode(ack.data)["seq"]
        await connection.publish(request.reply, b'{"ok":true,"changed":true}')

    async def accept(request: Msg) -> None:
        tasks.add(task := asyncio.create_task(relay(request)))
        task.add_done_callback(tasks.discard)

    await connection.subscribe("relay.cmd.>", "relay", accept)
    await connection.flush()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
