"""Forms, previews and Apply in Chromium. Each test takes one fleet through many checks."""

import re
from datetime import timedelta

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client import ChangeEffort
from loopsteer.transport.endpoint import Endpoint
from loopsteer.web.server import listen, serving
from tests.harness.processes import Service, free_port
from tests.harness.samples import ASSISTANT, GATEWAY, WORKER
from tests.harness.waiting import collect, until
from tests.integration.test_held_previews import is_idle
from tests.web.acting import apply, faults, offered, press, preview, sees, warns
from tests.web.conftest import accessible, log_in, looks_right

MARKUP = "=1+1 <img src=x onerror=alert(1)>"


@pytest.fixture
async def page(steer, web, new_page):
    for number in range(1, 7):
        labels = {"env": "prod" if number < 5 else "staging"}
        await steer.start(f"billing-{number}", definition="assistant", labels=labels)
    return await new_page(web.url, "bob")


async def is_refused(page):
    """Apply changes nothing, and leads to a page which says why."""
    await press(page, "Apply")
    await expect(page.get_by_role("alert").filter(has_text="Not applied")).to_be_visible()


async def test_a_loop_is_changed_interrupted_and_stopped(site, steer, page):
    loop = await steer.controller("billing-5")
    await page.goto("/loops/billing-5")
    await preview(page, "Change")
    await faults(page, "Model", "Choose a mode, a model or an effort.")
    await looks_right(page, "form-error")
    await accessible(page)
    assert await offered(page, "Model") == ["balanced", "fast", "backup"]
    await page.get_by_label("Model").select_option("backup")
    assert await offered(page, "Effort") == ["low", "high"]
    await page.get_by_label("Hand open runs over").check()
    await preview(page, "Change", MARKUP, mode="review", effort="high")
    same = "set", "billing-5", "--mode=review", "--model=backup", "--dry-run"
    said = await site.cli(*same)
    for warning in ("It would lose the tool refund.", "It has a smaller context window"):
        assert warning in said.stdout + said.stderr
        await warns(page, warning)
    for text in ("backup (spare)", "Name the risks.", "would be handed over"):
        await sees(page, text)
    await looks_right(page, "preview")
    await accessible(page)

    for go_back in (page.go_back, page.get_by_role("link", name="Cancel").click):
        await go_back()
        await expect(page.get_by_label("Reason")).to_have_value(MARKUP)
        await expect(page.get_by_label("Model")).to_have_value("backup")
        await page.get_by_label("Reason").press("Enter")
        await sees(page, "This is a dry run")
    await loop.change(ChangeEffort("max"))
    await is_refused(page)
    await sees(page, re.compile(r"billing-5 has changed since the preview.*max", re.DOTALL))
    await page.reload()
    form = page.locator("main form")
    fields = await form.evaluate("form => Object.fromEntries(new FormData(form))")
    assert (await page.request.post(await form.get_attribute("action"), form=fields)).ok
    await apply(page)  # the second of two clicks
    records = await collect(steer.history("billing-5", after=2))
    assert [(record.actor, record.reason) for record in records] == [("bob", MARKUP)]
    await page.go_back()
    await sees(page, "There is nothing to apply")
    await expect(page.get_by_role("button", name="Apply")).to_have_count(0)

    async with loop.turn():
        await page.goto("/change?form=interrupt&name=billing-5&reason=stuck")
        await expect(page.get_by_role("button", name="Apply")).to_contain_class("danger")
    await until(lambda: is_idle(steer, "billing-5"))
    await press(page, "Apply")
    await warns(page, "Nothing was changed")
    await expect(page.locator("main")).not_to_contain_text("The change is applied")

    await site.ask("cmd.turn_start.billing-5.bot", {"turn": "deaf", "lease": 600})
    await page.get_by_role("link", name="Stop", exact=True).click()
    await page.wait_for_url("**/change/stop?*")
    await page.get_by_label("Reason").fill("typed meanwhile")
    await loop.stop()
    await warns(page, "This can no longer be done")
    await expect(page.get_by_role("button", name="Preview")).to_be_disabled()
    await expect(page.get_by_label("Reason")).to_have_value("typed meanwhile")
    await page.get_by_role("link", name="Cancel").click()
    await preview(page, "Interrupt")
    await apply(page)
    assert (await collect(steer.history("billing-5")))[-1].data.turns == ("deaf",)
    await preview(page, "Interrupt")
    await warns(page, "interrupted already")


async def test_an_override_is_set_widened_extended_and_reverted(steer, page):
    await steer.define(WORKER)
    await steer.publish_catalog("c", [GATEWAY])
    await page.goto("/overrides")
    await preview(page, "New override", name="cheap", selector="env>prod", model="fast")
    await faults(page, "Selector", re.compile("is no selector"))
    await looks_right(page, "override-form")
    await page.get_by_label("Definition").select_option("worker")
    assert await offered(page, "Model") == ["big", "fixed", "own", "spare"]
    await preview(page, "New override", selector="", model="big")
    await warns(page, "No running loop matches")
    await press(page, "Apply")
    await warns(page, "it matches no loop")

    await page.goto("/change/override")
    await preview(page, "New override", name="cheap", selector="env=prod", mode="plan")
    await warns(page, "That name is in use, so this replaces: model big on definition worker")
    await press(page, "Apply")
    await warns(page, "every loop refuses it")

    await page.goto("/change/override?name=cheap&selector=env%3Dprod&percent=50")
    await preview(page, "New override", mode="review", expires_in="3600", open_runs="handover")
    await warns(page, "Loops would lose the tool refund.")
    await sees(page, re.compile(r"Name the risks\."))
    await sees(page, re.compile(r"on 50% of env=prod; hands open runs over; expires .* GMT\+9"))
    await looks_right(page, "override-preview")
    await apply(page)

    await steer.override("top", all=True, model="fast", wait=30)
    await page.goto("/change?form=change&name=billing-6&model=backup&effort=low&reason=x")
    await warns(page, "hidden by the override top")
    await apply(page)
    await warns(page, "hidden by the override top")

    await page.goto("/overrides/cheap")
    before = (await steer.override_status("cheap")).override
    await preview(page, "Extend", expires_in="14400")
    await expect(page.locator(".changes")).to_contain_text(re.compile(r"GMT\+9 → .* GMT\+9"))
    await apply(page)
    after = (await steer.override_status("cheap")).override
    assert (after.expires_at - before.expires_at, after.select) == (
        timedelta(hours=4),
        before.select,
    )

    await page.get_by_role("link", name="Widen or narrow").click()
    await expect(page.get_by_label("Percent")).to_have_value("50")
    await page.get_by_role("link", name="Cancel").click()
    await preview(page, "Revert")
    await sees(page, "That takes off mode review on 50% of env=prod")
    await steer.override("cheap", percent=100, wait=30)
    await is_refused(page)
    assert len(await collect(steer.loops(mode="review"))) == 4
    await apply(page)
    await sees(page, "No loop carries it any more")

    await steer.override("eu", all=True, model="fast", when_base_url="https://eu.example.com")
    await page.goto("/change/revert?name=eu")
    await sees(page, "on the loops on a model at https://eu.example.com")

    await steer.spend_limit("cap", all=True, dollars=5, per="day")
    await page.goto("/spend")
    await page.get_by_role("link", name="Raise or lower").click()
    await expect(page.get_by_label("Dollars")).to_have_value("5")
    await preview(page, "Raise or lower", dollars="0")
    await warns(page, "from that moment requests are refused")
    await page.go_back()
    await preview(page, "Raise or lower", dollars="20", expires_in="3600")
    await sees(page, re.compile(r"would be \$20.00 a day until .*, then \$5.00"))
    await apply(page)
    assert [(it.dollars, it.usual) for it in await collect(steer.spend_limits())] == [(20, 5)]
    await preview(page, "Remove")
    await warns(page, "It would no longer hold all loops")
    await apply(page)
    assert await collect(steer.spend_limits()) == []


async def test_a_rollout_follows_its_share_and_never_undoes_a_rollback(steer, page):
    await steer.define(
        replace(ASSISTANT, system="You handle returns.", tools=["lookup"]), percent=20
    )
    await page.goto("/change/rollout?name=assistant")
    await expect(page.get_by_label("Percent")).to_have_value("20")
    await steer.rollout("assistant", percent=30)
    await expect(page.get_by_label("Percent")).to_have_value("30")

    await preview(page, "Roll out", percent="25", selector="env=prd")
    await warns(page, "That lowers the share from 30% to 25%.")
    await press(page, "Apply")
    await warns(page, "it has reached no running loop")
    await steer.rollout("assistant", percent=30)

    await page.goto("/definitions/assistant")
    await preview(page, "Widen")
    await sees(page, re.compile(r"revision 2 to 50% .*Until now: revision 2 to 30%", re.DOTALL))
    await sees(page, "returns")
    await warns(page, "loops would lose the tool refund")
    await looks_right(page, "rollout-preview")
    await steer.rollout("assistant", back=True)
    await is_refused(page)
    await sees(page, "revision 2 taken back by ana")
    await warns(page, "This can no longer be done")
    await looks_right(page, "not-applied")
    await accessible(page)
    assert (await collect(steer.definitions()))[0].rollout.taken_back == 2

    await page.goto("/change/rollout?name=assistant")
    await expect(page.get_by_label("Revision", exact=True)).to_have_value("1")
    await preview(page, "Roll out", revision="2")
    await page.get_by_role("link", name="Preview shipping it again").click()
    await apply(page)
    await steer.await_rollout("assistant")
    assert (await steer.handle("billing-1")).definition.revision == 2

    await steer.define(replace(ASSISTANT, system="Be brief."))  # with no share, so no loop moves
    await page.goto("/change?form=rollout&name=assistant&revision=3&percent=100&reason=x")
    await sees(page, re.compile(r"assistant@2\s+assistant@3"))


async def test_a_change_outlives_the_web_server_and_a_silent_service(
    site, spawn, tmp_path, new_page
):
    def web():
        return serving(listen("127.0.0.1", port), Endpoint(server=site.url), site.prefix)

    service, port = spawn(Service(tmp_path, site.url, "--prefix", site.prefix)), free_port()
    steer = await site.client()
    await steer.define(ASSISTANT)
    await steer.start("a", definition="assistant")
    async with web() as url:
        page = await new_page(url, "bob")
        await page.goto("/change?form=stop&name=a&reason=it+leaks")
    async with web():
        await press(page, "Apply")
        await sees(page, "Log in to go on with your change")
    async with web():
        await log_in(page, "bob")  # in a form from the server before
        await sees(page, "it leaks")
        assert (await steer.handle("a")).status == "running"
        service.pause()
        await press(page, "Apply")
        await sees(page, "The outcome is unknown")
        await page.reload()
        forgotten = page.url.replace("attempt=", "attempt=forgotten")
        service.resume()
        await press(page, "Send it again")
        await sees(page, "The change is applied")
        await page.goto(forgotten)
        await warns(page, "An earlier Apply got no answer")
    assert [record.action for record in await collect(steer.history("a"))][1:2] == ["stopping"]
