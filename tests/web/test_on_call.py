"""What someone on call meets: other people's things, a model with no way out, and odd addresses."""

import re

from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client import ChangeEffort
from loopsteer.events.definition import Failover
from tests.harness.samples import ASSISTANT, WITH_FALLBACKS
from tests.harness.teams import TEAMS, company
from tests.harness.waiting import collect, until
from tests.integration.test_failover import LOOPS, end_turns
from tests.web.acting import apply, faults, offered, press, preview, sees, warns
from tests.web.conftest import accessible
from tests.web.test_auditing import download, rows


async def test_a_member_is_offered_only_what_is_their_teams(site, web, new_page):
    await site.serve()
    bo = await company(site, TEAMS)
    for name, definition in ("mine", "support-chat"), ("theirs", "billing"):
        await bo.override(name, definition=definition, effort="low", wait=30)
        await bo.spend_limit(name, definition=definition, dollars=5)
    await bo.spend_limit("fleet", all=True, dollars=50)
    page = await new_page(web.url, "ana")
    for path, buttons in {
        "/loops/support-chat-prod": ["Change", "Interrupt", "Stop"],
        "/loops/billing-prod": [],
        "/overrides/mine": ["Widen or narrow", "Revert"],
        "/overrides/theirs": [],
        "/definitions/support-chat": ["Roll out"],
        "/definitions/legacy": [],
        "/spend": ["Raise or lower", "Remove"],
    }.items():
        await page.goto(path)
        assert await page.locator("main a[href^='/change']").all_inner_texts() == buttons, path

    await page.goto("/change/stop?name=billing-prod")  # as a colleague might send it
    await warns(page, "Your login may not do this")
    await expect(page.get_by_role("button", name="Preview")).to_be_disabled()
    await page.goto("/change/override")
    assert await offered(page, "Definition") == ["support-chat"]
    await expect(page.get_by_label("All loops")).to_have_count(0)

    await page.goto("/audit")
    assert await offered(page, "Team") == ["billing", "platform", "support"]
    await page.get_by_label("Team").select_option("billing")
    names = {row["name"] for row in rows(await download(page))}
    assert names == {"billing", "billing-prod", "billing-dev", "theirs"}


async def test_a_model_with_no_failover_is_down_too(site, steer, web, new_page):
    await steer.define(replace(WITH_FALLBACKS, name="safe", failover=Failover(hold=600)))
    covered = [f"safe-{name}" for name in LOOPS]
    for name, other in zip(LOOPS, covered, strict=True):
        await steer.start(name, definition="assistant")
        await steer.start(other, definition="safe")
    await end_turns(site)
    page = await new_page(web.url, "bob")
    card = page.locator(".outage")
    await expect(card).to_contain_text(re.compile(r"large is down since.*GMT\+9"))
    await expect(card).to_contain_text("Nothing: the loops of assistant still use it")

    await end_turns(site, covered)
    await until(lambda: collect(steer.incidents()))
    await page.goto("/incidents")
    await expect(card.locator(".button")).to_have_text(["Keep", "End", "Move its loops"])
    await expect(card).to_have_count(1)
    await accessible(page)
    await page.get_by_role("link", name="Move its loops").click()
    await preview(page, "New override", name="away", model="backup")
    await sees(page, "That changes the setting of 6 running loops.")
    await apply(page)
    await steer.await_override("away")

    await page.goto("/")
    assert await offered(page, "Model") == ["backup", "balanced", "fast"]
    await preview(page, "End")
    await warns(page, "go back from backup to balanced at once")


async def test_an_interrupt_spares_a_turn_that_its_preview_did_not_show(
    site, steer, loop, web, new_page
):
    async def interrupt_after(*commands):
        await page.goto("/change?form=interrupt&name=a&reason=stuck")
        for verb, body in commands:
            assert (await site.ask(f"cmd.turn_{verb}.a.bot", body))["ok"]
        await press(page, "Apply")

    page = await new_page(web.url, "bob")
    await site.ask("cmd.turn_start.a.bot", {"turn": "stuck", "lease": 600})
    await interrupt_after(("start", {"turn": "second", "lease": 600}))
    await sees(page, "interrupted 1 turn by bob")
    third = "start", {"turn": "third", "lease": 600}
    await interrupt_after(("end", {"turn": "second", "outcome": "done"}), third)
    await warns(page, "Nothing was changed, since the turns in the preview were over.")
    assert [it.data.turns async for it in steer.history("a", after=1)] == [("stuck",)]


async def test_records_times_and_mistakes_are_in_peoples_words(steer, loop, web, new_page):
    await loop.change(ChangeEffort("high"))
    await steer.override("o", selector="env=prod", mode="review", expires_in=600, wait=30)
    await steer.define(replace(ASSISTANT, effort="low", tools=["lookup"]), percent=50)
    await steer.rollout("assistant", percent=0)
    await steer.spend_limit("cap", all=True, dollars=0, per="day")
    await loop.set_mode("triage", propose=True)
    page = await new_page(web.url, "bob")
    for path, words in {
        "/": "Set mode a waits for approval",
        "/loops/a": "override applied by ana",
        "/audit": "effort in work, triage and (base) medium → low",
        "/change?form=spend_limit&name=cap&dollars=9&expires_in=60&reason=x": "GMT+9, then $0.00",
        "/loops/a?version=x": "This address has a mistake in its “version”.",
        "/incidents/x": "This address has a mistake in its “id”.",
        "/proposals?status=x": "This address has a mistake in its “status”.",
        "/nowhere": "No screen has this address.",
    }.items():
        await page.goto(path)
        await sees(page, words)
        shown = await page.locator("main").inner_text()
        assert re.findall(r'\w+_\w+|\d\dT\d\d|["`[]', shown) == [], path
    await page.goto("/change/rollout?name=assistant")
    await expect(page.get_by_label("Revision", exact=True)).to_have_value("1")


async def test_the_longest_names_fit_a_phone(steer, web, new_page):
    name = "x" * 128
    await steer.define(replace(ASSISTANT, name=name))
    await steer.define(replace(ASSISTANT, name=name, effort="low"), percent=50)
    await steer.start(name, definition=name, labels={"k" * 60: name})
    await steer.override(name, definition=name, mode="review", reason=name, wait=30)
    await steer.spend_limit(name, definition=name, dollars=0)
    page = await new_page(web.url, "bob", viewport={"width": 390, "height": 720})
    for path in "", "spend", "audit", "overrides", f"loops/{name}", f"definitions/{name}":
        await page.goto(f"/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 390, path


async def test_with_no_script_a_checkpoint_is_uploaded_and_a_date_filters(
    site, new_site, steer, loop, web, new_page
):
    async def upload(text):
        file = {"name": "checkpoint.json", "mimeType": "application/json", "buffer": text.encode()}
        await page.get_by_label("Upload").set_input_files(file)
        await page.get_by_label("Or paste one").focus()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")

    other = await new_site()
    await other.serve()
    await (await other.client()).define(ASSISTANT)
    page = await new_page(web.url, "auditor", java_script_enabled=False)
    await page.goto("/audit/verify")
    await upload((await site.cli("checkpoint")).stdout)
    await sees(page, "proved whole")
    await upload((await other.cli("checkpoint")).stdout)
    await warns(page, "the checkpoint does not belong to this journal")
    for wrong in "", "{}\n" * 400_000:
        await page.goto("/audit/verify")
        await upload(wrong)
        await faults(page, "Upload a checkpoint", re.compile("This is no checkpoint"))

    await page.goto("/audit?until=2020-01-01T09:00")
    await sees(page, "No change matches")
    await expect(page.get_by_label("Until")).to_have_value("2020-01-01T09:00")
