"""Odd input to any form gets a page that explains, and every kind of proposal has its page."""

import re

from loopsteer.web.console.actions import FORMS
from tests.harness.samples import ASSISTANT, GATEWAY, MANAGED, WORKER
from tests.web.conftest import PASSWORD


async def logged_in(http):
    csrf = re.search(r'name="csrf" value="(\w+)"', (await http.get("/login")).text)[1]
    await http.post("/login", data={"user": "ana", "password": PASSWORD, "csrf": csrf})


async def test_no_input_breaks_a_form_or_changes_anything(site, steer, loop, http):
    await steer.define(WORKER)
    await steer.publish_catalog("c", [GATEWAY, MANAGED])
    await steer.start("m", definition="worker", runtime={"catalog": "c", "harness": "codex"})
    await steer.override("a", all=True, effort="low", expires_in=3600, wait=30)
    await steer.spend_limit("a", all=True, dollars=1)
    await logged_in(http)
    before = await site.journal_length()
    fields = "percent", "expires_in", "dollars", "revision", "until", "model", "selector", "team"
    for form, about in FORMS.items():
        name = {"definition": "assistant"}.get(about.command.about, "a")
        for target in (name, "m", "a.b"):
            assert (await http.get(f"/change/{form}", params={"name": target})).status_code < 500
        for odd in ("", "nan", "-1", "9" * 5000, "\0"):
            typed = dict.fromkeys(fields, odd) | {"form": form, "name": name, "reason": "x"}
            assert (await http.get("/change", params=typed)).status_code < 500
    assert await site.journal_length() == before


async def test_every_kind_of_proposal_can_be_read(steer, loop, http):
    await steer.override("o", all=True, effort="low", wait=30)
    await logged_in(http)
    for proposing, words in (
        (steer.define(WORKER, propose=True), "Define worker"),
        (steer.rollout(ASSISTANT.name, 1, propose=True), "revision 1 to 100%"),
        (steer.revert("o", propose=True), "That takes off effort low"),
        (steer.spend_limit("cap", all=True, dollars=1, propose=True), "would be $1.00"),
        (loop.set_mode("review", propose=True), "lose the tool refund"),
        (loop.redefine(labels={"env": "dev"}, propose=True), "env=dev"),
    ):
        page = await http.get(f"/proposals/{(await proposing).proposal.id}")
        assert (page.status_code, words in page.text) == (200, True), words
