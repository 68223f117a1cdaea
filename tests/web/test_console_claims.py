"""The console keeps a rollback, and claims no more than the command line does."""

from msgspec.structs import replace
from playwright.async_api import expect

from loopsteer.client.adapters.openai import steered
from loopsteer.events.model import Model, Price
from tests.harness.samples import ASSISTANT
from tests.web.acting import apply, press, preview, sees


async def test_what_was_taken_back_is_shipped_only_on_a_second_word(steer, loop, web, new_page):
    await steer.define(replace(ASSISTANT, system="Be rude."), percent=100)
    await steer.rollout("assistant", 1)
    await steer.define(replace(ASSISTANT, system="Be kind."))
    page = await new_page(web.url, "bob")
    await page.goto("/definitions/assistant")
    await sees(page, "assistant@2 taken back")
    await sees(page, "-You handle refunds.")  # the default, and not the revision before
    await preview(page, "Roll out", revision="2")
    await sees(page, "was taken back by ana")
    await press(page, "Preview shipping it again")
    await apply(page)
    await steer.await_rollout("assistant")
    assert (await steer.handle("a")).definition.revision == 2


async def test_the_turns_tell_of_no_request_of_a_typo_and_of_plain_costs(steer, web, new_page):
    price = Price(input=0.1, output=0.4)
    model = Model(provider="acme", name="cheap", base_url="http://127.0.0.1:1", price=price)
    await steer.define({"name": "bot", "model": model})
    loop = await steer.start("b", definition="bot", labels={"env": "prod"})
    async with steered(loop):
        pass
    async with loop.turn() as turn:
        turn.record(usage={"input_tokens": 11})
    page = await new_page(web.url, "bob")
    await page.goto("/audit/turns")
    await expect(page.get_by_text("no request")).to_have_count(1)
    assert ",0.0000011," in await (await page.request.get("/audit/turns.csv")).text()
    await page.goto("/audit/turns?selector=env%3Dprdo")
    await sees(page, 'did you mean "env=prod"?')
