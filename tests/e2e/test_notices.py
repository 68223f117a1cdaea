"""`loopsteer notify` on real processes. OUTAGE_SECONDS=60 keeps a receiver down for that long."""

import asyncio
import os
import re
import signal

import pytest
from msgspec.structs import replace
from standardwebhooks.webhooks import WebhookVerificationError

from loopsteer.client import connect
from tests.harness.processes import Nats, Service, loopsteer
from tests.harness.receivers import SECRET, Inbox, Notify
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until

OUTAGE = float(os.environ.get("OUTAGE_SECONDS", 0))
MENTIONS = "@channel <!here> &lt;!everyone&gt; <@U1> <users/all> @**all**"


def told(inbox):
    return [
        (event["type"].removeprefix("loopsteer."), event["subject"]) for event in inbox.events()
    ]


async def test_overrides_and_rollouts_make_one_notice_each_and_the_past_none(steer, notify):
    for number in range(20):
        await steer.start(f"l{number}", definition="assistant")
    await steer.override("old", all=True, effort="low", wait=30)
    async with Inbox() as hook, Inbox() as chat:
        await notify("--to", hook.url, "--to", chat.chat_url)
        await steer.override("inc", all=True, model="backup", reason=MENTIONS, wait=30)
        await steer.define(replace(ASSISTANT, name="other"))
        await steer.define(replace(ASSISTANT, system="Be brief."), percent=10)
        await steer.rollout("assistant", revision=2)
        await steer.revert("inc")
        await until(lambda: len(hook.taken) == len(chat.taken) == 4)

    assert told(hook) == [
        ("override.set.v2", "inc"),
        ("definition.defined.v2", "assistant"),
        ("rollout.set.v1", "assistant"),
        ("override.reverted.v1", "inc"),
    ]
    stored = {entry.stored for entry in await collect(steer.journal())}
    assert {body for _, body in hook.taken} <= stored
    assert hook.taken[0][0]["Content-Type"] == "application/cloudevents+json"
    with pytest.raises(WebhookVerificationError):
        hook.events("whsec_" + "A" * 32)

    assert [message["title"] for message in chat.messages()] == [
        "Override inc set",
        "Rollout: assistant revision 2 to 10% of its loops",
        "Rollout: assistant revision 2 to 100% of its loops",
        "Override inc reverted",
    ]
    said = chat.messages()[0]["message"]
    assert "model backup" in said and "channel" in said
    assert not re.search(r"<|[@&][\w*]", said)


async def test_a_receiver_that_was_down_gets_every_notice_in_order_through_restarts(
    spawn, tmp_path
):
    server, late = spawn(Nats(tmp_path / "nats")), Inbox()
    spawn(Service(tmp_path, server.url))
    async with Inbox() as well, Inbox(503) as chat, connect(server.url, actor="ana") as steer:
        await steer.define(ASSISTANT)
        receivers = "--to", late.url, "--to", chat.chat_url, "--to", well.url
        notifier, names = spawn(Notify(tmp_path, "--server", server.url, *receivers)), []

        async def override():
            names.append(f"o{len(names)}")
            await steer.override(names[-1], labels={"env": "none"}, model="fast")

        async def the_well_one_has_all():
            await until(lambda: [subject for _, subject in told(well)] == names, 60)

        for number in (signal.SIGTERM, signal.SIGKILL):
            await override()
            await the_well_one_has_all()
            assert await asyncio.to_thread(notifier.stop, number) in (0, -signal.SIGKILL)
            await override()
            await asyncio.sleep(OUTAGE / 2)
            await asyncio.to_thread(notifier.start)
        await the_well_one_has_all()
        server.stop()
        server.start()
        await override()
        await the_well_one_has_all()

        chat.status = 200
        async with late:
            await until(lambda: len(late.events()) == len(chat.taken) == len(names), 90)
    assert [subject for _, subject in told(late)] == names
    assert [message["title"].split()[1] for message in chat.messages()] == names
    log = notifier.log.read_text()
    assert "not delivered" in log and "t0ken" not in log and "Traceback" not in log


async def test_a_receiver_that_hangs_holds_up_no_other(site, steer, notify):
    async with Inbox(None) as hung, Inbox() as well:
        await notify("--to", hung.url, "--to", well.url)
        for name in "abc":
            await steer.override(name, all=True, model="fast")
        await until(lambda: len(well.taken) == 3 and hung.attempts)
    consumers = await site.nats.jsm().consumers_info(site.subjects.mirror_stream)
    assert len(consumers) == 2 and "t0ken" not in repr(consumers)


async def test_other_types_can_be_chosen_and_a_receiver_keeps_its_place(steer, loop, notify):
    async with Inbox() as hook:
        first = await notify("--to", hook.url)
        assert await asyncio.to_thread(first.stop) == 0
        await steer.override("inc", all=True, model="fast")
        await loop.set_mode("review")
        await loop.stop()
        await notify("--to", hook.url, "--type", "override.set", "--type", "stopped")
        await until(lambda: len(hook.taken) == 2)
    assert told(hook) == [("override.set.v2", "inc"), ("loop.stopped.v1", "a")]


@pytest.mark.parametrize(
    ("options", "secret", "hint"),
    [
        (["--to", "nosuch://t0ken"], SECRET, "receiver 1 is neither"),
        (["--to", "http://ana:t0ken@127.0.0.1:port"], SECRET, "receiver 1 is neither"),
        (["--to", "http://127.0.0.1:1/t0ken"], "t0ken", "LOOPSTEER_WEBHOOK_SECRET"),
        (["--to", "http://127.0.0.1:1/t0ken", "--type", "turn"], SECRET, "mode_changed"),
    ],
)
def test_wrong_usage_says_what_would_work_and_shows_no_secret(site, options, secret, hint):
    done = loopsteer("notify", *options, url=site.url, env={"LOOPSTEER_WEBHOOK_SECRET": secret})
    assert (done.returncode, hint in done.stderr, "t0ken" in done.stderr) == (2, True, False)
