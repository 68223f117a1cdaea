"""An outage's many records make two notices for people, and one incident on a pager."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest
import requests
from msgspec.structs import replace

from loopsteer.events.override import (
    FAILOVER,
    Evidence,
    OverrideExpired,
    OverrideReverted,
    OverrideSet,
    Parts,
    Select,
)
from loopsteer.events.record import encode
from loopsteer.services.notices.chat import chat_at
from loopsteer.services.notices.choice import Choice
from loopsteer.services.notices.incidents import incident_of
from tests.harness.receivers import Inbox
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until
from tests.harness.world import World

EVIDENCE = Evidence(requests=5, faults=5, kinds={}, loops=5, clients=2, window=1)
TERMS = {"select": Select(definition="assistant"), "when_model": "balanced"}


def event(kind=OverrideSet, model="backup", **evidence):
    return kind(**TERMS, set=Parts(model=model), evidence=replace(EVIDENCE, **evidence))


def records(*actors_and_events):
    world = World(ASSISTANT)
    for _, each in actors_and_events:
        world.journal("failover-a", each)
    made = zip(world.records["override.failover-a"], actors_and_events, strict=True)
    return [replace(record, actor=actor) for record, (actor, _) in made]


async def test_each_outage_is_told_once_through_relapses_and_a_restart(site, notify):
    story = records(
        (FAILOVER, event()),
        (FAILOVER, event(step="one loop")),
        (FAILOVER, event(relapses=1)),
        (FAILOVER, event(model="fast", relapses=1)),
        (FAILOVER, event(step="50%", relapses=1)),
        (FAILOVER, event(OverrideReverted)),
        (FAILOVER, event(relapses=2)),  # a second outage, soon after
        ("ana", event()),
        (FAILOVER, event(model="fast")),
        ("ana", event(OverrideReverted)),
        (FAILOVER, event()),
        (FAILOVER, event(OverrideExpired)),
    )
    await site.store()
    async with Inbox() as hook, Inbox(200) as chat, Inbox(200) as pager:
        pager_url = f"goalert://127.0.0.1:{pager.port}/0f0e0d0c-0b0a-4908-8706-050403020100"
        to = "--to", hook.url, "--to", chat.chat_url, "--to", pager_url
        notifier = await notify(*to, "--type", "failover")
        for number, record in enumerate(story):
            subject = site.subjects.journal(record.aggregate)
            await site.nats.jetstream().publish(subject, encode(record))
            if number == 1:
                await until(lambda: len(hook.taken) == 2 and chat.taken and pager.taken)
                await asyncio.to_thread(notifier.stop)
                await asyncio.to_thread(notifier.start)
        await until(lambda: [len(i.taken) for i in (hook, chat, pager)] == [len(story), 7, 6])

    left = "balanced is down. The agents of assistant left it for backup"
    assert [message["title"].partition(" at ")[0] for message in chat.messages()] == [
        left,
        "balanced is back. The agents of assistant returned to it",
        left,
        "ana keeps the agents of assistant off balanced, on backup",
        "ana ended the failover. The agents of assistant went back to balanced",
        left,
        "The failover expired. The agents of assistant went back to balanced",
    ]
    assert [page.get("action") for page in pager.messages()] == [None, "close"] * 3
    keys = [page["dedup"] for page in pager.messages()]
    assert keys[::2] == keys[1::2] and len({*keys}) == 3


def test_a_persons_word_on_a_failover_is_of_both_types():
    own, persons = records((FAILOVER, event()), ("ana", event()))
    assert [record in Choice(["failover"]) for record in (own, persons)] == [True, True]
    assert [record in Choice(["override"]) for record in (own, persons)] == [False, True]


KEY = "0f0e0d0c-0b0a-4908-8706-050403020100"


@pytest.mark.parametrize(
    ("url", "word"),
    [
        ("pagerduty://route@key", "resolve"),
        ("pagerduty://route@key?action=map&dedup=mine", "resolve"),
        (f"ilert://il1api{'a' * 40}", "RESOLVE"),
        (f"incidentio://01GW2G3V0S59R238FAHPDS1R66/{'a' * 40}", "resolved"),
        (f"jira://{KEY}", "/close"),
        (f"opsgenie://{KEY}", "/close"),
        ("opsimate://token@127.0.0.1", "resolved"),
        ("pagertree://int_0123456789a", "resolve"),
        ("signl4://secret", "resolved"),
        ("splunk://route@key", "RECOVERY"),
        (f"squadcast://{'a' * 40}", "resolve"),
    ],
)
async def test_each_service_that_keeps_incidents_resolves_the_one_it_opened(url, word, monkeypatch):
    send = requests.adapters.HTTPAdapter.send
    async with Inbox(200) as inbox:

        def send_to_the_inbox(adapter, request, **_):
            paths.append(urlsplit(request.url).path)
            request.url = inbox.url
            return send(adapter, request, timeout=10)

        paths, incident, pager = [], None, chat_at(url)
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_to_the_inbox)
        for record in records((FAILOVER, event()), ("ana", event(OverrideReverted))):
            incident = incident_of(record, encode(record), incident)
            await pager.send(record, b"", incident)
    opened, closed = (path + json.dumps(m) for path, m in zip(paths, inbox.messages(), strict=True))
    assert incident.key in opened and word not in opened
    assert word in closed and (incident.key in closed or Inbox.REQUEST_ID in closed)
