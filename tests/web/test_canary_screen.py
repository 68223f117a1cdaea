from playwright.async_api import expect

from tests.integration.test_canaries import fleet_of, on_canary, work
from tests.unit.test_rollouts import saying
from tests.web.acting import apply, preview, sees, warns
from tests.web.conftest import looks_right
from tests.web.test_same_words import line_of


async def test_the_console_compares_a_canary_and_takes_it_back(site, steer, web, new_page):
    loops = await fleet_of(steer, 20)
    await steer.define(saying("bad"), selector="n=1")
    await work(loops, on_canary)
    page = await new_page(web.url, "bob")
    await page.goto("/definitions/assistant")
    await expect(page.get_by_role("row", name="failures")).to_contain_text("10 (100.0%)")
    await warns(page, await line_of(site, "looks worse", "rollout", "assistant"))
    await looks_right(page, "canary")
    await preview(page, "Go back")
    await apply(page)
    await sees(page, "revision 2 taken back by bob")
