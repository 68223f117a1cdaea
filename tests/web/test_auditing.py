"""The log, the turns, their CSV, Verify and the event stream, in Chromium."""

import csv
import json
import re

from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client.adapters.openai import steered
from loopsteer.events.model import Model, Price
from loopsteer.transport.endpoint import Endpoint
from loopsteer.web.server import listen, serving
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until
from tests.web.acting import faults, offered, press, sees, warns
from tests.web.conftest import accessible, looks_right
from tests.web.test_changing import MARKUP
from tests.web.test_same_words import line_of


async def download(page):
    async with page.expect_download() as saved:
        await press(page, "Download CSV")
    return (await (await saved.value).path()).read_bytes()


def rows(data):
    return [*csv.DictReader(data.decode("utf-8-sig").splitlines(keepends=True))]


async def test_an_auditor_filters_and_downloads_and_can_change_nothing(site, steer, web, new_page):
    price = Price(input=0.1, output=0.4)
    model = Model(provider="acme", name="cheap", base_url="http://127.0.0.1:1", price=price)
    await steer.define({"name": "bot", "model": model})
    await steer.define(replace(ASSISTANT, system="Be kind."))
    bot = await steer.start("b", definition="bot", labels={"team": "search"})
    loop = await steer.start("a", definition="assistant", labels={"team": "pay"})
    await loop.set_mode("review", reason=MARKUP)
    async with steered(bot):
        pass
    async with bot.turn() as turn:
        turn.record(usage={"input_tokens": 11})

    async def both_ended():
        return len(await collect(steer.fleet_turns(outcome="done"))) == 2

    await until(both_ended)
    page = await new_page(web.url, "auditor")
    for path in ("loops/a", "overrides", "definitions/assistant"):
        assert (await page.goto(f"/{path}")).ok
        await expect(page.locator("main a[href^='/change']")).to_have_count(0)
    assert (await page.goto("/change?form=stop&name=a&reason=x")).status == 403
    await sees(page, "NATS does not let")

    await page.get_by_role("link", name="Audit").click()
    await looks_right(page, "log")
    assert (await offered(page, "Team"), await offered(page, "Actor")) == (
        ["pay", "search"],
        ["ana"],
    )
    whole = await download(page)
    assert whole == (await site.cli("log", "--format=csv", text=False)).stdout
    assert b"+Be kind." in whole and b"[]" not in whole
    await page.get_by_label("Type").select_option("loop.mode_changed")
    assert [row["reason"] for row in rows(await download(page))] == [f"'{MARKUP}"]

    since = page.get_by_label("Since")
    for day in ("2020-01-01", "2999-01-01"):
        await since.fill(f"{day}T09:00")
        await press(page, "Filter")
        await page.wait_for_url(f"**/audit?since={day}T00*")
    await page.go_back()
    await expect(since).to_have_value("2020-01-01T09:00")
    await expect(page.locator("#log > .scroll > table > tbody > tr")).to_have_count(1)
    assert len(rows(await download(page))) == 1
    await page.get_by_label("Until").fill("2019-01-01T09:00")
    await press(page, "Download CSV")
    await faults(page, "Since", "Choose a date and a time that is not after the end.")

    await page.get_by_role("link", name="Turns").click()
    await expect(page.get_by_text("no request")).to_have_count(1)
    await looks_right(page, "turns")
    whole = await download(page)
    assert whole == (await site.cli("turns", "--format=csv", text=False)).stdout
    assert b",0.0000011," in whole
    await page.get_by_label("Team").select_option("pay")
    assert rows(await download(page)) == []
    await page.goto("/audit/turns?selector=team%3Dpya")
    await warns(page, await line_of(site, "did you mean", "turns", "-l", "team=pya"))


async def test_verify_says_how_far_it_proves(site, steer, loop, web, new_page, tmp_path):
    async def verify(checkpoint):
        await page.get_by_label("Or paste one").fill(checkpoint)
        await press(page, "Verify")

    page = await new_page(web.url, "auditor")
    await page.goto("/audit/verify")
    await page.get_by_role("button", name="Verify").dblclick()
    await warns(page, "without a checkpoint little is proved")
    await sees(page, await line_of(site, "a chain cannot show", "verify"))

    checkpoint, file = (await site.cli("checkpoint")).stdout, tmp_path / "checkpoint.json"
    file.write_text(checkpoint, "utf-16", newline="\r\n")
    await page.wait_for_load_state()
    await page.get_by_label("Upload").set_input_files(file)
    await press(page, "Verify")
    await sees(page, "proved whole")

    await loop.set_mode("review")
    await press(page, "Verify")
    await warns(page, "Proved only up to record 2. That leaves 1 later record unproved.")
    await expect(page.locator(".notice.good")).to_have_count(0)
    await page.reload()
    await sees(page, "Proved only up to record 2")
    await looks_right(page, "verify")
    await accessible(page)

    altered = json.loads(checkpoint) | {"digest": "0" * 64}
    await verify(json.dumps(altered))
    await expect(page.locator(".notice.bad")).to_contain_text("Verification failed")
    await verify(json.dumps(altered | {"samples": ["0" * 16]}))
    await warns(page, "the checkpoint does not belong to this journal")
    await verify("{oops")
    await faults(page, "Or paste one", re.compile("This is no checkpoint"))


async def test_an_outage_repeats_no_download_and_ends_no_event_source(new_site, new_page):
    site, downloads = await new_site(), []  # with no logins, as an EventSource needs
    async with serving(listen("127.0.0.1", 0), Endpoint(server=site.url), site.prefix) as url:
        page = await new_page(url)
        page.on("download", lambda download: downloads.append(download))
        await page.goto("/audit/log.csv")
        await sees(page, "Nothing was downloaded")
        await expect(page.locator("[data-retry], [data-live]")).to_have_count(0)
        await page.evaluate("""() => {
          const source = new EventSource("/v1/events?after=0");
          const next = (name) => new Promise((heard) => source.addEventListener(name, heard));
          window.first = next("message").then(({ data }) => JSON.parse(data).subject);
          return next("unavailable");
        }""")
        await site.serve()
        await (await site.client()).define(ASSISTANT)
        assert (await page.evaluate("first"), downloads) == ("assistant", [])
        async with page.expect_download():
            await page.get_by_role("link", name="Try the download again").click()
