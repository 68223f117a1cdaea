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


async def test_a_dry_run_of_a_rollout_says_what_its_preview_says(site, steer, web, new_page):
    await steer.define(WITH_FALLBACKS)
    for name in LOOPS:
        await steer.start(name, definition="assistant", labels={"env": name})
    await steer.define(replace(WITH_FALLBACKS, system="Be kind."), selector="env=l0")
    await steer.await_rollout("assistant")
    page = await new_page(web.url, "bob")

    async def both_say(revision, *lines):
        options = f"--revision={revision}", "--percent=100", "--dry-run"
        done = await site.cli("rollout", "assistant", *options)
        form = f"form=rollout&name=assistant&revision={revision}&percent=100&reason=r"
        await page.goto(f"{web.url}/change?{form}")
        for line in lines:
            assert line in done.stdout + done.stderr
            await sees(page, line)

    await both_say(3, "That moves 5 loops", "no longer keep to the loops with env=l0", "kind")
    await steer.rollout("assistant", 3, percent=100)
    await steer.await_rollout("assistant")
    await both_say(2, "That moves 6 loops", "Revision 3 would count as taken back.")


async def test_a_change_that_an_override_hides_is_still_named(site, steer, loop):
    await steer.override("careful", all=True, mode="review", wait=30)
    done = await site.cli("set", loop.id, "--model", "fast", "--effort", "low", "--dry-run")
    assert "Its own selection would get model fast and effort low." in done.stdout
