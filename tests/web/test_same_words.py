"""The command line, CSV and the console say the same, since their words have one source."""

from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.events.definition import Failover
from tests.harness.samples import WITH_FALLBACKS
from tests.harness.waiting import collect
from tests.integration.test_failover import LOOPS, end_turns
from tests.web.acting import apply, preview, sees, warns
from tests.web.conftest import looks_right


async def line_of(site, words, *command):
    """The one line of a command's output that has these words."""
    done = await site.cli(*command)
    [line] = [line for line in (done.stdout + done.stderr).splitlines() if words in line]
    return line.removeprefix("loopsteer: ")


async def test_a_failover_is_told_of_kept_and_ended(site, steer, web, new_page):
    await steer.define(replace(WITH_FALLBACKS, failover=Failover(hold=600)))
    for name in LOOPS:
        await steer.start(name, definition="assistant")
    await end_turns(site, LOOPS[:2], "auth")  # which never causes a failover
    page = await new_page(web.url, "bob")
    await sees(page, "Requests to balanced (large) have failed: 2 of 2")
    await expect(page.locator("main")).not_to_contain_text("Nothing needs attention")

    await end_turns(site)
    await sees(page, "was failing, so its loops run on backup")
    await sees(page, (await line_of(site, "was failing", "models")).removeprefix("assistant: "))
    await looks_right(page, "fleet-held")
    await page.locator("main a[href^='/overrides/']").click()
    await preview(page, "Keep")
    await sees(page, "would be kept on backup")
    await apply(page)
    await sees(page, "bob keeps the loops on backup until")
    await looks_right(page, "failover-kept")
    await preview(page, "End")
    await apply(page)
    await sees(page, "The failover is over")
    await page.go_back()
    await warns(page, "over already, so this only holds the next one off")
    [ended] = await collect(steer.overrides())
    assert (ended.active, ended.barred_until is not None) == (False, True)
