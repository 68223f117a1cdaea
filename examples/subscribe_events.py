"""A FastStream service that hears of every change to a loop.

python examples/subscribe_events.py

Live events are at-most-once. To miss none, use `steer.watch` or a durable consumer.
"""

import asyncio
import os

from faststream import FastStream
from faststream.nats import NatsBroker, NatsMessage

from loopsteer.events import decode_record

broker = NatsBroker(os.environ.get("NATS_URL", "nats://127.0.0.1:4222"), logger=None)
app = FastStream(broker, logger=None)


@broker.subscriber("loopsteer.events.loop.*", no_reply=True)
async def on_event(message: NatsMessage) -> None:
    if "Nats-Sequence" not in message.headers:
        return  # only the server sets it, so this is no record
    record = decode_record(message.body)
    setting = f"mode {record.data.mode!r} at effort {record.data.effort}"
    print(f"{record.subject} v{record.version}: {record.actor} left it in {setting}", flush=True)


@app.after_startup
async def announce() -> None:
    print("listening", flush=True)


if __name__ == "__main__":
    asyncio.run(app.run())
