"""A spend limit is shared out among its clients, and another team's actor is none of them."""

import pytest

from tests.harness.teams import company


@pytest.mark.parametrize(
    "author, scope", [("ana", {"selector": "env=prod"}), ("bo", {"definition": "support-chat"})]
)
async def test_only_an_actor_who_could_run_a_turn_under_a_limit_is_its_client(site, author, scope):
    async def clients_after_an_ask_by(actor, loop, lease):
        ask = {"lease_id": lease, "serial": 1, "asks": [{"limit": "support"}]}
        [standing] = (await site.ask(f"cmd.spend_grant.{loop}.{actor}", ask))["standings"]
        return standing.get("clients", 1)

    await site.serve()
    await company(site)
    await (await site.client(actor=author)).spend_limit("support", dollars=10, **scope)
    await clients_after_an_ask_by("cy", "billing-prod", "stranger")
    await clients_after_an_ask_by("bot", "support-chat-prod", "first")
    assert await clients_after_an_ask_by("ana", "support-chat-prod", "second") == 2
