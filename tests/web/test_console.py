"""The console in Chromium, against a real web server, service and NATS."""

import csv
import re
import sys

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client import ChangeEffort
from tests.harness.processes import LOOPSTEER, ROOT, Process, Service, free_port
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import collect, until
from tests.web.acting import apply, press, preview, sees
from tests.web.conftest import log_in, looks_right

MARKUP = "=1+1 <img src=x onerror=alert(1)>"


@pytest.fixture
def service(site, spawn, tmp_path):
    return spawn(Service(tmp_path, site.url, "--prefix", site.prefix))


@pytest.fixture
async def steer(site, service):
    steer = await site.client()
    await steer.define(ASSISTANT)
    for number in range(1, 7):
        labels = {"env": "prod" if number < 5 else "staging"}
        await steer.start(f"billing-{number}", definition="assistant", labels=labels)
    return steer


async def test_empty_screens_say_what_to_do_and_stale_ones_say_so(service, web, new_page):
    page = await new_page(web.url)
    await log_in(page, "ana", "wrong")
    await sees(page, "NATS refused this login")
    await looks_right(page, "login")
    await log_in(page, "ana")
    await sees(page, "There are no loops yet")
    for path, text in (
        ("models", "No model has had a request"),
        ("overrides", "There are no overrides"),
        ("definitions", "There are no definitions yet"),
        ("audit", "No change matches"),
        ("audit/turns", "No turn matches"),
        ("loops/nobody", "there is no loop nobody"),
        ("?selector=a>b", "is no selector"),
        ("", "There are no loops yet"),
    ):
        await page.goto(f"/{path}")
        await sees(page, text)
        await looks_right(page, f"empty-{re.sub(r'[^a-z]', '', path)}")
    service.kill()
    await expect(page.locator("#pulse")).to_have_text("Not live")
    await sees(page, "This is how things were at")
    await looks_right(page, "stale")
    await page.reload()
    await sees(page, "loopsteer is not answering")
    service.start()
    await sees(page, "There are no loops yet")
    await press(page, "Log out")
    await page.goto("/models")
    await expect(page.get_by_role("heading", name="Log in")).to_be_visible()


async def test_a_loop_is_found_changed_and_stopped(steer, service, web, new_page):
    page, rows = await new_page(web.url, "bob"), "#loops tbody tr"
    await steer.start("support-1", definition="assistant")
    await expect(page.locator(rows)).to_have_count(7)
    await page.get_by_label("Id begins with").fill("bill")
    await press(page, "Search")
    await expect(page.locator(rows)).to_have_count(6)
    await page.goto("/?selector=env%3Dstaging")
    await expect(page.locator(rows)).to_have_count(2)
    await page.get_by_role("link", name="billing-5").click()
    await sees(page, "GMT+9")

    await preview(page, "Change", model="backup", effort="max")
    await sees(page, "Not applied")
    await page.get_by_role("link", name="Go back").click()
    await preview(page, "Change", MARKUP, model="backup", effort="high")
    await sees(page, "backup (spare)")
    await looks_right(page, "preview")
    loop = await steer.controller("billing-5")
    assert (await loop.change(ChangeEffort("low"))).handle.version == 2
    await press(page, "Apply")
    await sees(page, "has changed since your preview")
    await press(page, "Preview it again")
    await sees(page, "This is a dry run")
    form = await page.locator("main form").evaluate("f => Object.fromEntries(new FormData(f))")
    assert (await page.request.post("/change", form=form)).ok  # the first of two clicks
    await apply(page)
    records = await collect(steer.history("billing-5", after=2))
    assert [(record.actor, record.reason) for record in records] == [("bob", MARKUP)]
    await expect(page.get_by_role("region", name="Setting")).to_contain_text(f"bob {MARKUP}")
    assert (await page.request.post("/change", form=form | {"reason": " "})).status == 400

    async with loop.turn():
        await sees(page, "A turn on spare")
    await looks_right(page, "loop")
    await preview(page, "Interrupt")
    await sees(page, "no turn to interrupt")
    await press(page, "Apply")
    await sees(page, "Nothing was changed")
    await expect(page.locator("main")).not_to_contain_text("The change is applied")
    await preview(page, "Stop")
    await sees(page, "This is a dry run")
    service.pause()
    await press(page, "Apply")
    await sees(page, "The outcome is unknown")
    service.resume()
    await press(page, "Send it again")
    await expect(page.locator("#title")).to_contain_text("stopped")
    await page.get_by_role("link", name="started").click()
    await sees(page, "as it was at version 1")


async def test_overrides_and_rollouts_are_tried_widened_and_taken_back(steer, web, new_page):
    async def on(**filters):
        return len(await collect(steer.loops(**filters)))

    page = await new_page(web.url, "bob")
    await page.get_by_role("link", name="Overrides").click()
    await preview(
        page, "New override", name="cheap", selector="env=prod", percent="50", model="fast"
    )
    await sees(page, re.compile(r"loops env=prod\s+percent 50"))
    await looks_right(page, "override-preview")
    assert await collect(steer.overrides()) == []
    await apply(page)
    await preview(page, "Widen or narrow", percent="100")
    await apply(page)
    await sees(page, "4 of 4 adopted")
    assert await on(model="fast") == 4
    await looks_right(page, "override")

    await steer.define(replace(ASSISTANT, system="You handle returns.", effort="low"))
    await page.get_by_role("link", name="Definitions").click()
    await page.get_by_role("link", name="assistant").click()
    await expect(page.locator(".added").last).to_have_text("+You handle returns.")
    await preview(page, "Roll out", revision="2", selector="env=staging")
    await sees(page, "env=staging; other new loops get 1 (0 of 2 moved)")
    await apply(page)
    await sees(page, "2 of 2 moved")
    await looks_right(page, "definition")
    for path, text in (("", "Needs attention"), ("overrides", "cheap"), ("definitions", "2 of 2")):
        await page.goto(f"/{path}")
        await sees(page, text)
        await looks_right(page, path or "fleet")
    await page.goto("/definitions/assistant")
    await preview(page, "Roll out", revision="2")
    await apply(page)
    await sees(page, "6 of 6 moved")
    await preview(page, "Roll out", revision="1")
    await apply(page)
    await sees(page, "revision 1 to 100%")

    await page.goto("/overrides/cheap")
    await preview(page, "Revert")
    await apply(page)
    await sees(page, "No loop carries it any more")
    assert await on(model="fast") == 0


async def test_an_auditor_reads_and_verifies_and_can_change_nothing(site, steer, web, new_page):
    async def download():
        async with page.expect_download() as saved:
            await page.get_by_role("link", name="Download CSV").click()
        with (await (await saved.value).path()).open(encoding="utf-8-sig") as file:
            return [*csv.DictReader(file)]

    loop = await steer.controller("billing-1")
    await loop.set_mode("review", reason=MARKUP)
    await steer.override("cheap", all=True, effort="low", wait=30)
    async with loop.turn():
        pass
    await until(lambda: collect(steer.fleet_turns(outcome="done")))
    page = await new_page(web.url, "auditor")
    for path in ("loops/billing-1", "overrides", "overrides/cheap", "definitions/assistant"):
        assert (await page.goto(f"/{path}")).ok
        await expect(page.locator("main .actions")).to_have_count(0)
    csrf = await page.locator("[name=csrf]").input_value()
    stop = {"csrf": csrf, "verb": "stop", "name": "billing-1", "reason": "x", "command_id": "1"}
    refusal = await page.request.post("/change", form=stop)
    assert (refusal.status, "NATS does not let" in await refusal.text()) == (403, True)

    await page.get_by_role("link", name="Audit").click()
    await looks_right(page, "log")
    await page.get_by_label("Type").fill("mode_changed")
    await page.get_by_label("Since").fill("2020-01-01T09:00")
    await press(page, "Filter")
    await expect(page.locator("#log tbody tr")).to_have_count(1)
    assert "since=2020-01-01T00" in page.url
    assert [row["reason"] for row in await download()] == [f"'{MARKUP}"]
    await page.get_by_role("link", name="Turns").click()
    await looks_right(page, "turns")
    assert [(row["loop"], row["outcome"]) for row in await download()] == [("billing-1", "done")]

    await page.get_by_role("link", name="Verification").click()
    checkpoint = (await site.cli("checkpoint")).stdout
    await page.get_by_label("Checkpoint").fill(checkpoint)
    await press(page, "Verify")
    await sees(page, "of them are, byte for byte, those of the checkpoint")
    await looks_right(page, "verify")
    await page.get_by_label("Checkpoint").fill(
        re.sub("[0-9a-f]{64}", "0" * 64, checkpoint, count=1)
    )
    await press(page, "Verify")
    await sees(page, "Verification failed")


async def test_a_newcomer_watches_an_outage_a_failover_and_the_return(spawn, tmp_path, new_page):
    nats, provider = free_port(), free_port()
    command = [*LOOPSTEER, "dev", "--port", nats, "--web-port", 0, "--data", tmp_path / "data"]
    dev = spawn(Process(command, tmp_path / "dev.log", "In another terminal"))
    page = await new_page(re.search(r"console is at (\S+)", dev.output)[1])
    await sees(page, "Nothing needs attention")

    example = [sys.executable, ROOT / "examples/outage/run.py", provider]
    spawn(Process(example, tmp_path / "run.log", "goes down", {"NATS_URL": f"127.0.0.1:{nats}"}))
    attention = page.get_by_role("region", name="Needs attention")
    await expect(attention).to_contain_text("loopsteer:failover")
    await looks_right(page, "fleet-failover")
    await page.get_by_role("link", name="Overrides").click()
    await page.locator("main a[href^='/overrides/']").click()
    await sees(page, re.compile(r"Why:\s+\d+ of \d+ requests failed"))
    await looks_right(page, "failover")
    await expect(page.locator("#title")).to_contain_text("reverted", timeout=120_000)
    await page.get_by_role("link", name="Models").click()
    await expect(page.locator("figure path.mark").first).to_be_attached()
    await expect(page.get_by_role("region", name="Totals")).to_contain_text("mock-small")
    await looks_right(page, "models")
