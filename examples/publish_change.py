"""Another service changes a loop, with nothing but nats-py.

python examples/publish_change.py billing-7 high
"""

import asyncio
import json
import os
import sys
import uuid

import nats


async def main(loop: str, effort: str) -> None:
    command = {
        "changes": [{"effort": effort}],
        "reason": "the queue is long",
        "command_id": uuid.uuid4().hex,  # if no reply comes, send the very same body again
    }
    async with await nats.connect(os.environ.get("NATS_URL", "nats://127.0.0.1:4222")) as nc:
        subject = f"loopsteer.cmd.change.{loop}.autoscaler"
        reply = json.loads(
            (await nc.request(subject, json.dumps(command).encode(), timeout=10)).data
        )
    if not reply["ok"]:
        sys.exit(f"{reply['error']['kind']}: {reply['error']['message']}")
    handle = reply["handle"]
    print(f"{handle['id']} runs at effort {handle['effort']} since version {handle['version']}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
