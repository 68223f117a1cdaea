"""What `loopsteer notify` does with receivers that refuse, dawdle or ask it to wait."""

import asyncio
import json
from time import monotonic
from urllib.request import ProxyHandler, build_opener

import pytest

from loopsteer.services.notices.addresses import split_urls
from loopsteer.services.notices.receiver import FOR_EVER, answered
from tests.harness.processes import free_port
from tests.harness.receivers import Inbox
from tests.harness.waiting import refused, until


async def overrides(steer, *names):
    for name in names:
        await steer.override(name, labels={"env": "none"}, model="fast")


def names(inbox):
    return [each.get("subject") or each["title"].split()[1] for each in inbox.messages()]


async def receivers_by_doctor(site):
    checks = json.loads((await site.cli("doctor", "--json")).stdout)["checks"]
    assert "t0ken" not in str(checks)
    return {c["check"].split()[-1]: c for c in checks if c["check"].startswith("receiver")}


async def test_a_refused_notice_is_given_up_and_told_of(site, steer, notify):
    def status(body):
        return 400 if b"poison" in body else 200

    async with Inbox(status) as hook, Inbox(status) as chat, Inbox(503) as down:
        down_url, port = down.chat_url.replace("json", "form"), free_port()
        both = {"LOOPSTEER_NOTIFY_TO": f"{hook.url},{chat.chat_url};{down_url}\r"}
        notifier = await notify("--http-port", port, env=both)
        await overrides(steer, "a", "poison", "b")
        await until(lambda: names(hook) == names(chat) == ["a", "b"] and down.attempts > 1)
        get = build_opener(ProxyHandler({})).open
        assert get(f"http://127.0.0.1:{port}/readyz").status == 200
        page = get(f"http://127.0.0.1:{port}/metrics").read().decode()
        await asyncio.to_thread(notifier.stop)
    assert (hook.attempts, chat.attempts) == (3, 3)
    given_up = 'loopsteer_notices_total{outcome="given_up"'
    counts = [line.split()[-1] for line in page.splitlines() if line.startswith(given_up)]
    assert counts == ["1.0", "1.0", "0.0"]
    found = await receivers_by_doctor(site)
    assert [check["result"] for check in found.values()] == ["warning"] * 3
    for scheme in ("http", "json"):
        assert "gave up on 1 " in found[scheme]["detail"] and "400" in found[scheme]["detail"]
    assert "tried again: it answered 503" in found["form"]["detail"]
    assert "t0ken" not in notifier.output + page


async def test_a_slow_receiver_gets_each_notice_once_and_a_403_is_tried_for_a_while(steer, notify):
    """Six seconds are past Apprise's own timeout, and 22 past the time that NATS lends a notice."""
    picky = Inbox(lambda body: 403 if b'"subject":"a"' in body else 200)
    async with Inbox(delays=[22]) as hook, Inbox(delays=[6]) as chat, picky:
        await notify("--to", hook.url, "--to", chat.chat_url)
        await notify("--to", hook.url, "--to", chat.chat_url, "--to", picky.url)
        await overrides(steer, "a", "b")
        await until(lambda: names(hook) == names(chat) == ["a", "b"], 60)
        await until(lambda: names(picky) == ["b"])
    assert (hook.attempts, chat.attempts, picky.attempts > 3) == (2, 2, True)


async def test_retry_after_is_obeyed(steer, notify):
    times = {"hook": [], "chat": []}

    def busy(who):
        def status(_):
            times[who].append(monotonic())
            return 429 if len(times[who]) == 1 else 200

        return Inbox(status, {"Retry-After": "3"})

    async with busy("hook") as hook, busy("chat") as chat:
        await notify("--to", hook.url, "--to", chat.chat_url)
        await overrides(steer, "a")
        await until(lambda: hook.taken and chat.taken)
    assert [second - first >= 2.9 for first, second in times.values()] == [True, True]


async def test_notices_go_through_the_proxy_that_the_environment_names(steer, notify):
    asked = set()

    async def proxy(reader, writer):
        asked.add((await reader.readline()).split()[1].decode())
        writer.close()

    server = await asyncio.start_server(proxy, "127.0.0.1", port := free_port())
    hook, chat = (f"127.0.0.1:{free_port()}" for _ in range(2))
    env = {"HTTPS_PROXY": f"http://127.0.0.1:{port}\r", "NO_PROXY": "", "no_proxy": ""}
    async with server:
        await notify("--to", f"https://{hook}/x", "--to", f"jsons://{chat}/x", env=env)
        await overrides(steer, "a")
        await until(lambda: asked == {hook, chat})


def test_only_a_receiver_that_is_down_or_busy_is_tried_for_ever():
    statuses = 200, 301, 400, 401, 404, 408, 410, 413, 429, 500, 502, 503, 504
    patient = [status for status in statuses if answered(status, {}).retry_for == FOR_EVER]
    assert patient == [408, 429, 502, 503, 504]
    assert answered(403, {"Retry-After": "1"}).retry_for == FOR_EVER


A, B = "https://a.example/hook?key=1", "slack://A/B/C"


@pytest.mark.parametrize("glue", [",", ", ", " ,", ";", "\r\n", " ", ",,"])
def test_urls_are_split_at_what_people_put_between_them(glue):
    assert split_urls([f"{A}{glue}{B}{glue}"]) == [A, B]


@pytest.mark.parametrize(
    "url",
    [
        "mailto://ana:pw@mail.example?to=bob@x.example,eve@x.example&from=Ana Lee",
        "https://a.example/a,b;c",
        "https://relay.example/https://a.example",
        "pagerduty://key@api?click=https://steer.example",
    ],
)
def test_a_url_may_hold_commas_or_another_url(url):
    assert split_urls([f"{A},{url}"]) == [A, url]


@pytest.mark.parametrize("text", [f"{A}|{B}", f"{A}:{B}", f'{A}","{B}', f"{B}?next={A},{B}", ","])
def test_an_unclear_list_is_refused_without_being_shown(text):
    with refused("bad_request", field="to") as raised:
        split_urls([text])
    assert "://" not in str(raised.value)
