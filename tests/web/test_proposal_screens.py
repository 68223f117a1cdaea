"""One person proposes in the console, and another decides."""

from playwright.async_api import expect

from tests.harness.teams import GUARDED, company, modes
from tests.web.acting import offered, press, preview, sees, warns
from tests.web.conftest import accessible, looks_right


async def test_an_approver_sees_the_proposers_preview(site, web, new_page):
    await site.serve()
    support = GUARDED["support"] | {"members": ["ana", "bob"]}
    bo = await company(site, GUARDED | {"support": support})
    ana, bob = await new_page(web.url, "ana"), await new_page(web.url, "bob")
    await ana.goto("/change/override")
    assert await offered(ana, "Team") == ["support"]
    await preview(ana, "New override", "leaks", name="careful", team="support", mode="review")
    await looks_right(ana, "preview-guarded")
    await press(ana, "Propose")
    await sees(ana, "You cannot approve it")
    await expect(ana.get_by_role("button", name="Withdraw")).to_be_visible()

    loop = await (await site.client(actor="ana")).controller("support-chat-prod")
    other = (await loop.stop(propose=True, reason="unused")).proposal.id
    await bob.goto(f"/proposals/{other}")
    await press(bob, "Reject")
    await sees(bob, "bob has rejected it")
    await bob.goto("/proposals")
    await looks_right(bob, "proposals")
    await bob.get_by_role("link", name="Review").click()
    await warns(bob, "Loops would lose the tool refund.")
    await looks_right(bob, "proposal")
    await accessible(bob)
    await bob.wait_for_load_state()
    await bob.get_by_role("button", name="Approve").dblclick()
    for page in (bob, ana):
        await sees(page, "It is applied, with the approval of bob")
        await expect(page.locator("main button, #applied")).to_have_count(0)
    await bo.await_override("careful")
    assert await modes(bo) == {"support-chat-prod": "review", "support-chat-dev": "review"}
