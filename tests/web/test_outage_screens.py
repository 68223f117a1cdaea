"""Every screen in an outage: the incident, the charts, and access for everyone."""

import asyncio
import re

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.events.definition import Failover
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect, until
from tests.integration.test_failover import LOOPS, end_turns
from tests.web.acting import sees
from tests.web.conftest import accessible, log_in

STEADY = replace(WITH_FALLBACKS, failover=Failover(hold=600))
_HIDDEN = "Object.defineProperty(document, 'hidden', {value: true})"  # so it is not refreshed
_UNREACHED = """() => {
  const controls = document.querySelectorAll("a[href], button, input, select, textarea, summary");
  const left = new Set([...controls].filter(it => it.checkVisibility()));
  addEventListener("focusin", ({target}) => left.delete(target));
  window.unreached = () => [...left].filter(it => it.isConnected).map(it => it.outerHTML);
  return unreached();
}"""


@pytest.fixture
async def incident(site, steer):
    await steer.define(STEADY)
    for name in LOOPS:
        await steer.start(name, definition="assistant", labels={"env": "prod"})
    await end_turns(site, LOOPS[:2], kind=None)
    await end_turns(site)
    await collect(steer.usage())  # so that the first page has its charts
    return (await until(lambda: collect(steer.incidents())))[0]


async def test_an_outage_is_one_incident_with_a_timeline_and_a_band(steer, incident, web, new_page):
    page = await new_page(web.url, "bob")
    banner = page.locator(".outage .banner")
    await expect(banner).to_contain_text("large is down since")
    await expect(banner).to_have_css("background-color", "rgb(185, 37, 50)")
    await sees(page, "6 loops of assistant, from balanced to backup")
    await sees(page, re.compile(r"Next trial\s+in \d+ min"))
    await expect(page.locator(".outage .button")).to_have_text(["Keep", "End"])

    await page.get_by_role("link", name="See its timeline").click()
    chart = page.get_by_role("figure", name="Error rate")
    await expect(chart.locator(".ytick").first).to_have_text("0%")
    await expect(chart.locator(".xtick").first).to_have_text(re.compile(r"\d\d:\d\d"))
    await expect(chart.locator(".shapelayer path")).to_have_count(1)
    assert re.search(r"\d\d:\d\d.*\d%", await until(lambda: on_hover(chart), 60))

    [failover] = incident.failovers
    await steer.keep_failover(failover, expires_in=7200, reason="the vendor says an hour")
    await sees(page, "as ana has kept it until then")
    await steer.end_failover(failover)
    await expect(page.locator(".timeline li")).to_contain_text(
        ["ana ended the failover", "the vendor says an hour", "requests failed within"]
    )
    await expect(page.locator(".title .badge")).to_have_text("ended")  # and not "recovered"
    await expect(page.locator(".outage")).to_have_count(0)


async def on_hover(chart):
    """It is empty if the chart was drawn anew meanwhile."""
    await chart.locator(".point").first.hover(force=True)
    return await chart.locator(".hoverlayer").text_content()


@pytest.mark.timeout(600)
async def test_every_screen_is_accessible_and_asks_no_other_host(steer, incident, web, new_page):
    await steer.define(replace(STEADY, system="You handle returns.", effort="low"), percent=50)
    await steer.override("calm", all=True, effort="low", expires_in=600, wait=30)
    await steer.spend_limit("cap", definition="assistant", dollars=0)
    proposal = (await (await steer.controller("l1")).set_mode("review", propose=True)).proposal
    page, asked = await new_page(web.url), set()
    page.on("request", lambda request: asked.add(request.url))
    await page.add_init_script(_HIDDEN)
    await accessible(page)
    await log_in(page, "bob")
    await sees(page, "large is down since")
    for path in f"""/ /search?q=l /loops/l0 /incidents /incidents/{incident.id} /models /spend
        /overrides /overrides/{incident.failovers[0]} /definitions /definitions/assistant /proposals
        /proposals/{proposal.id} /audit /audit/turns /audit/verify /loops/nobody
        /change/override /change?form=stop&name=l0&reason=stuck""".split():
        assert (await page.goto(path)).status == (404 if "nobody" in path else 200), path
        if await page.locator("[data-chart]").count():
            await page.locator(".main-svg").first.wait_for()
        await accessible(page)
        await is_reached_by_tab(page)
    assert {url for url in asked if not url.startswith(web.url)} == set()


async def is_reached_by_tab(page):
    left = await page.evaluate(_UNREACHED)
    for _ in range(3):  # a date has a stop for each of its parts, and a table has one too
        await asyncio.gather(*(page.keyboard.press("Tab") for _ in range(len(left) + 5)))
        if not (left := await page.evaluate("unreached()")):
            break
    assert left == [], page.url
