"""What the screens show of a loop, a search and spend, and how they stay live."""

import re

from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client import ChangeEffort
from loopsteer.web.console.screens import loop as loop_screen
from tests.harness.samples import ASSISTANT
from tests.harness.spending import USAGE, shop, spend
from tests.harness.waiting import collect, until
from tests.integration.test_failover import end_turns
from tests.web.acting import sees

PHONE = {"width": 390, "height": 720}


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def test_a_loops_screen_tells_what_runs_and_groups_what_ran(
    site, steer, web, new_page, monkeypatch
):
    async def take_turns(*scores):
        for score in scores:
            async with loop.turn() as turn:
                turn.record(usage=USAGE)
            await steer.score("a", turn.id, "quality", score)

    monkeypatch.setattr(loop_screen, "_TURNS", 5)
    await steer.define(shop())
    loop = await steer.start("a", definition="shop")
    await site.ask("cmd.turn_start.a.bot", {"turn": "marathon", "lease": 600})
    await site.ask("cmd.turn_start.a.bot", {"turn": "silent", "lease": 0.01})
    await take_turns(1, 0, 1, 1)
    await loop.change(ChangeEffort("low"), reason="too slow")
    await take_turns(0.25, 0.75)

    page = await new_page(web.url, "bob")
    await page.set_viewport_size(PHONE)
    await page.goto("/loops/a")
    await expect(page.get_by_role("link", name="Interrupt")).to_be_in_viewport()
    now = region(page, "Now")
    await expect(now.locator(".warn").first).to_contain_text("on version 1, not yet adopted")
    await expect(now.locator(".warn").last).to_contain_text("may still run as before: silent")
    await expect(now.get_by_role("row", name="marathon")).to_be_visible()
    await expect(region(page, "Timeline").locator("summary, .change")).to_contain_text(
        [
            re.compile(r"2 runs on dear.* s on average · \$0.0200 in all · quality=0.5"),
            "by ana too slow",
            re.compile(r"3 runs on dear.*\$0.0300 in all · quality=0.6667"),
            "started",
        ]
    )
    await page.locator("summary").first.click()
    await expect(page.get_by_role("row", name="quality=0.75")).to_contain_text("$0.0100")


async def test_one_box_finds_an_id_a_key_a_label_and_a_name(steer, web, new_page):
    async def search(text):
        await page.get_by_role("searchbox").fill(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    await steer.define(replace(ASSISTANT, name="brief", idle=0.01))
    key = "Zoë's chat, id=7 <b>"
    chat = await steer.start(key=key, definition="brief", labels={"firm": "Smith, Sons"})
    async with chat.turn():
        pass
    await steer.start("asleep-1", definition="brief", labels={"customer": "Globex"})
    await steer.start("awake-1", definition="assistant", labels={"customer": "Acme"})
    await steer.override("brief-trial", definition="assistant", model="fast")
    await until(lambda: collect(steer.loops(status="resting", selector="customer")))

    page = await new_page(web.url, "bob")
    await page.keyboard.press("/")
    await expect(page.get_by_role("searchbox")).to_be_focused()
    for text, loop in (key, chat.id), (" asleep-1 ", "asleep-1"):
        await search(text)
        await expect(page.locator("h1")).to_have_text(loop)
    await expect(page.locator("#title .badge")).to_have_text("resting")
    for text, found in {
        "sleep": ["asleep-1"],
        "globex": ["asleep-1"],
        "customer in (Acme,Globex)": ["asleep-1", "awake-1"],
        "Brief": ["brief", "brief-trial"],
        "spare": ["backup (spare)"] * 2,
    }.items():
        await search(text)
        await expect(page.locator("main a b")).to_have_text(found)
    await search("<img src=x> (")
    await sees(page, "Nothing matches")
    await page.goto("/?q=awa")
    await expect(page.locator("main a b")).to_have_text(["awake-1"])

    await page.goto("/audit/turns")  # where the loop's id and the turn's are both long
    await expect(page.locator("[data-heading=Cost]")).to_be_in_viewport(ratio=0.9)
    await page.get_by_role("link", name="firm=Smith, Sons").click()  # no selector can say this
    await expect(page.locator("main a b")).to_have_text([chat.id])


async def test_a_refresh_keeps_the_focus_the_scrolling_the_selection_and_what_is_typed(
    site, steer, loop, web, new_page
):
    page = await new_page(web.url, "bob")
    for name in "bc":
        await steer.start(name, definition="assistant", labels={"env": "prod"})
    await page.set_viewport_size({"width": 800, "height": 400})
    chip = page.locator("#loops tr", has=page.locator("[href='/loops/c']")).locator(".chip")
    await page.get_by_label("Selector").fill("half typed")
    await chip.focus()  # one of several links to one address
    await page.get_by_role("link", name="assistant@1").evaluate(
        "it => getSelection().selectAllChildren(it)"
    )
    await chip.focus()
    place = (
        "[scrollY > 0, document.querySelector('#loops .scroll').scrollLeft, `${getSelection()}`]"
    )
    before = await page.evaluate(place)
    assert all(before), before
    await steer.start("aa", definition="assistant", labels={"env": "prod"})
    await expect(page.locator("#loops tbody td:first-child")).to_have_text(["a", "aa", "b", "c"])
    await expect(chip).to_be_focused()
    assert await page.evaluate(place) == before
    await expect(page.get_by_label("Selector")).to_have_value("half typed")

    await page.goto("/spend")  # whose form is in a part that is refreshed
    await page.get_by_label("Selector").press_sequentially("env=")
    await steer.spend_limit("cap", all=True, dollars=5)
    await sees(page, "$5.00, on all loops")
    await page.keyboard.type("prod")
    await expect(page.get_by_label("Selector")).to_have_value("env=prod")
    await steer.remove_spend_limit("cap")

    await end_turns(site, ["a"], kind=None)
    await page.set_viewport_size(PHONE)
    await page.goto("/models")
    requests = region(page, "Health").locator("[data-heading=Requests]").first
    await expect(requests).to_be_in_viewport(ratio=1)
    await page.get_by_role("link", name="p99").focus()
    await end_turns(site, ["a"], kind=None)
    await expect(region(page, "Totals").locator("[data-heading=Turns]")).to_have_text("2")
    await page.keyboard.press("Shift+Tab")
    await expect(page.get_by_role("link", name="p95")).to_be_focused()


async def test_spend_is_shown_by_team_and_by_label_with_its_limits(steer, web, new_page):
    await steer.define(shop())
    await steer.define(replace(shop(), name="lab"))
    for name, definition, requests in ("a", "shop", 1), ("b", "shop", 4), ("c", "lab", 2):
        loop = await steer.start(name, definition=definition, labels={"tenant": f"<i>{name}"})
        await spend(loop, requests)
    await steer.spend_limit("cap", definition="shop", dollars=0.05)
    admins = {"members": ["ana", "bob"], "admin": True}
    await steer.set_teams({"ops": admins, "sales": {"definitions": ["sh*"]}})

    page = await new_page(web.url, "bob")
    await sees(page, "The spend limit cap is reached")
    await page.get_by_role("link", name="See the limit").click()
    await expect(region(page, "Limits")).to_contain_text("$0.05 of $0.05 is spent")
    rows = region(page, "Groups").locator("tbody tr")
    await expect(rows).to_contain_text(
        [re.compile(r"sales\$0.0500.*cap \$0.05 reached"), "no team"]
    )
    await page.get_by_role("link", name="label tenant").click()
    await expect(rows).to_contain_text(["<i>b $0.0400", "<i>c $0.0200", "<i>a $0.0100"])
    await expect(page.locator(".chart .legendtext")).to_have_text(["<i>a", "<i>b", "<i>c"])
    assert (await page.request.get("/spend?by=colour")).status == 400
    await page.get_by_label("Selector").fill("a>b")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Selector")).to_have_accessible_description(
        re.compile("no selector")
    )
