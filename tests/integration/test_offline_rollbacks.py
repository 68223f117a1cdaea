import pytest
from msgspec.structs import replace

from loopsteer.client import Unavailable
from tests.harness.samples import ASSISTANT
from tests.harness.waiting import until

GOOD = replace(ASSISTANT, start_offline=True)


@pytest.mark.parametrize("knows_another", [True, False])
async def test_a_cache_starts_no_loop_on_a_revision_that_was_taken_back(
    site, tmp_path, knows_another, caplog
):
    async with site.replica(), site.connect(cache=tmp_path) as steer:
        await steer.define(GOOD)
        if knows_another:
            await steer.start("known", definition="assistant")
        await steer.define(replace(GOOD, system="Refund everything."), percent=1)
        pinned = await steer.start("pinned", definition="assistant", revision=2)
        await steer.rollout("assistant", back=True)
        await until(lambda: steer._held._taken_back)
        await pinned.redefine(2)
        assert "assistant@2 was taken back" in caplog.text
    async with site.connect(cache=tmp_path, timeout=0.3) as steer:
        await steer.controller("pinned")
        if knows_another:
            assert (await steer.start("new", definition="assistant")).definition.revision == 1
        else:
            with pytest.raises(Unavailable):
                await steer.start("new", definition="assistant")
