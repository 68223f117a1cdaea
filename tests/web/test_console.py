"""The console in Chromium, against a real web server, service and NATS."""

import re
import sys

import pytest
from playwright.async_api import expect

from loopsteer.client import ChangeEffort, ChangeModel
from tests.harness.processes import LOOPSTEER, ROOT, Process, Service, free_port
from tests.web.acting import press, sees
from tests.web.conftest import log_in, looks_right

MARKUP = "=1+1 <img src=x onerror=alert(1)>"


@pytest.fixture
def service(site, spawn, tmp_path):
    return spawn(Service(tmp_path, site.url, "--prefix", site.prefix))


async def test_empty_screens_say_what_to_do_and_stale_ones_say_so(service, web, new_page):
    page = await new_page(web.url)
    await log_in(page, "ana", "wrong")
    await sees(page, "NATS refused this login")
    await looks_right(page, "login")
    await log_in(page, "ana")
    await sees(page, "There are no loops yet")
    for path, text in (
        ("models", "No model has had a request"),
        ("incidents", "There has been no incident"),
        ("spend?by=team", "Nothing was spent"),
        ("overrides", "There are no overrides"),
        ("definitions", "There are no definitions yet"),
        ("proposals", "Nothing has been proposed"),
        ("audit", "Nothing has been changed yet"),
        ("audit?selector=a", "No change matches"),
        ("audit/turns", "No agent has taken a turn yet"),
        ("audit/turns?selector=a", "No turn matches"),
        ("loops/nobody", "There is no loop nobody."),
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


async def test_a_loop_is_found_and_followed(steer, web, new_page):
    for number in range(1, 7):
        labels = {"env": "prod" if number < 5 else "staging"}
        await steer.start(f"billing-{number}", definition="assistant", labels=labels)
    page, rows = await new_page(web.url, "bob"), "#loops tbody tr"
    await steer.start("support-1", definition="assistant")
    await expect(page.locator(rows)).to_have_count(7)
    await page.get_by_label("Selector").fill("env=staging")
    await press(page, "Filter")
    await expect(page.locator(rows)).to_have_count(2)
    await page.get_by_role("link", name="billing-5").click()
    await sees(page, "GMT+9")

    loop = await steer.controller("billing-5")
    await loop.change(ChangeModel("backup"), ChangeEffort("high"), reason=MARKUP)
    await expect(page.get_by_role("region", name="Setting")).to_contain_text(f"ana {MARKUP}")
    async with loop.turn():
        await sees(page, "1 run on spare")
    await looks_right(page, "loop")
    await loop.stop()
    await expect(page.locator("#title")).to_contain_text("stopped")
    await page.get_by_role("link", name="started").click()
    await sees(page, "as it was at version 1")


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
    await expect(page.locator(".chart .shapelayer path").first).to_be_attached()
    await expect(page.get_by_role("region", name="Totals")).to_contain_text("mock-small")
    await looks_right(page, "models")
