"""A notice goes only to the address that a person gave."""

from tests.harness.receivers import Inbox
from tests.harness.waiting import until


async def test_a_receivers_redirect_is_not_followed(steer, notify):
    async with (
        Inbox() as stranger,
        Inbox(307, {"Location": stranger.url}) as hook,
        Inbox(307, {"Location": stranger.url}) as chat,
    ):
        await notify("--to", hook.url, "--to", chat.chat_url)
        await steer.override("inc", labels={"env": "none"}, model="fast")
        await until(lambda: stranger.attempts or min(hook.attempts, chat.attempts) > 1)
    assert stranger.taken == []
