"""A name that is used again, or spelt another way, gives nobody a right."""

import pytest

from loopsteer.events.loop import Interrupted, OverrideRemoved
from tests.harness.teams import GUARDED, company, named
from tests.harness.waiting import collect, refused, until

REVIEW = {"set": {"mode": "review"}}
SUPPORTS_DEV = {"select": {"definition": "support-chat", "selector": "env=dev"}, **REVIEW}


async def send(site, subject, body=None):
    reply = await site.ask(f"cmd.{subject}", body or {})
    assert reply["ok"], reply


async def authors(steer, loop, kind):
    return [it.actor for it in await collect(steer.history(loop)) if isinstance(it.data, kind)]


@pytest.mark.parametrize(
    ("verb", "terms"), [("revert", {}), ("override", SUPPORTS_DEV)], ids=["ended", "narrowed"]
)
async def test_an_override_interrupts_no_loop_that_only_its_name_once_reached(site, verb, terms):
    await site.serve()
    bo, urgent = await company(site, GUARDED), {"emergency": True, "reason": "INC-7"}
    await send(site, "override.inc.bo", {"select": {"all": True}, **REVIEW, **urgent})
    for loop in "billing-dev", "support-chat-prod":
        await send(site, f"turn_start.{loop}.bo", {"turn": "t"})
    await send(site, f"{verb}.inc.bo", terms | urgent)
    await send(site, "turn_start.support-chat-dev.bot", {"turn": "t"})

    hers = SUPPORTS_DEV | {"set": {"model": "fast"}, "interrupt": True}
    await send(site, "override.inc.ana", hers)

    await until(lambda: authors(bo, "support-chat-dev", Interrupted))
    for loop in "billing-dev", "support-chat-prod":
        await send(site, f"start.{loop}.bo", {"definition": loop.rpartition("-")[0]})  # after it
        assert await authors(bo, loop, Interrupted) == []


async def test_a_resting_loop_loses_an_override_in_the_name_of_whoever_ended_it(site):
    await site.serve()
    bo = await company(site)
    await send(site, "override.inc.cy", {"select": {"definition": "billing"}, **REVIEW})
    await bo.define(named("billing", idle=0.01))
    await send(site, "start.asleep.cy", {"definition": "billing"})  # so that no client holds it

    async def rests():
        return (await site.ask("query.override.inc"))["override"].get("resting")

    await until(rests)
    await send(site, "revert.inc.cy")
    await send(site, "override.inc.ana", SUPPORTS_DEV)
    await send(site, "turn_start.asleep.cy", {"turn": "t"})
    assert await authors(bo, "asleep", OverrideRemoved) == ["cy"]


async def test_an_address_in_other_letters_is_no_second_person(site):
    await site.serve()
    support = GUARDED["support"] | {"members": ["Ana@example.com"]}
    await company(site, GUARDED | {"support": support})
    body = {"mode": "review", "propose": True}
    reply = await site.ask("cmd.set_mode.support-chat-prod.Ana@example.com", body)
    signed_on = await site.client(actor="ana@example.com")
    with refused("forbidden"):
        await signed_on.approve(reply["proposal"]["id"])
