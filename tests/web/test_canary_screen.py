from playwright.async_api import expect

from tests.integration.test_canaries import fleet_of, on_canary, work
from tests.unit.test_rollouts import saying
from tests.web.acting import apply, preview, sees, warns
from tests.web.test_same_words import line_of


async def test_the_console_compares_a_canary_and_takes_it_back(site, steer, web, new_page):
    loops = await fleet_of(steer, 20)
    await steer.define(saying("You handle all returns.", effort="low"), selector="n=1")
    await work(loops, on_canary)
    page = await new_page(web.url, "bob")
    trouble = page.locator("li:has(.badge.bad)", has_text="Revision 2 looks worse")
    await trouble.get_by_role("link", name="assistant").click()
    await expect(page.get_by_role("row", name="failures")).to_contain_text("10 (100.0%)")
    await warns(page, await line_of(site, "looks worse", "rollout", "assistant"))
    verdict = page.locator(".banner.bad", has_text="Revision 2 looks worse")
    await expect(verdict.get_by_role("link")).to_contain_text(["Widen", "Go back"])
    old, new = await page.locator(".comparison td").all()
    await expect(old.locator("del")).to_have_text("refunds")
    await expect(new.locator("ins")).to_have_text(["all returns"])
    assert (await old.bounding_box())["y"] == (await new.bounding_box())["y"]
    others = page.get_by_role("region", name="Differences").get_by_role("listitem")
    await expect(others).to_have_text(["effort in work, triage and (base) medium → low"])
    await preview(page, "Go back")
    await apply(page)
    await sees(page, "revision 2 taken back by bob")
