"""A replica does not decode the records that it writes in bulk. It must fold them all the same."""

import pytest

from loopsteer.client import TurnInterrupted
from loopsteer.events.record import decode_record, encode
from loopsteer.services.state.own_records import OwnRecords
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import stuck


async def test_each_is_what_another_replica_decodes(site, monkeypatch):
    expect, sent = OwnRecords.expect, []

    def note(self, record, stored):
        sent.append((record, stored))
        expect(self, record, stored)

    monkeypatch.setattr(OwnRecords, "expect", note)
    await site.serve()
    steer = await site.client()
    await steer.define(ASSISTANT)
    loop = await steer.start("a", definition="assistant", labels={"env": "prod"})
    running = await stuck(loop)
    await steer.override("inc", all=True, model="backup", reason="é", interrupt=True, wait=30)
    with pytest.raises(TurnInterrupted):
        await running
    async with loop.turn() as turn:
        usage = {"input_tokens": 7, "parts": {"each": [1, 2.5, None]}}
        turn.record(served_model="m", usage=usage, failure={"kind": "server"})
    await steer.revert("inc", wait=30)
    await site.ask("cmd.turn_end.a.ana", {"turn": "unheard", "outcome": "withdrawn"})

    actions = ["override_applied", "interrupted", "ended", "ended", "override_removed", "ended"]
    assert [record.action for record, _ in sent] == actions
    assert [record for record, _ in sent] == [decode_record(stored) for _, stored in sent]
    assert all(encode(decode_record(stored)) == stored for _, stored in sent)
