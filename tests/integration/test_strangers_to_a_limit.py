"""A spend limit is shared out among its clients, and another team's actor is none of them."""

import pytest

from tests.harness.teams import company


@pytest.mark.parametrize(
    "author, scope", [("ana", {"selector": "env=prod"}), ("bo", {"definition": "support-chat"})]
)
async def test_only_an_actor_who_could_run_a_turn_under_a_limit_is_its_client(site, author, scope):
    async def is_counted(actor, loop):
        ask = {"lease_id": actor, "serial": 1, "asks": [{"limit": "support"}]}
        return (await site.ask(f"cmd.spend_grant.{loop}.{actor}", ask))["changed"]

    await site.serve()
    await company(site)
    await (await site.client(actor=author)).spend_limit("support", dollars=10, **scope)
    assert not await is_counted("cy", "billing-prod")
    for actor in "bot", "ana", "bo":
        assert await is_counted(actor, "support-chat-prod")
