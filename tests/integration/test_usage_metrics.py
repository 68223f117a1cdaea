"""The metrics of spend, tokens and waits."""

import asyncio
import re

from msgspec.structs import replace

from loopsteer.client import ChangeModel, Definition
from loopsteer.events.model import Price
from loopsteer.events.spend import Spend
from loopsteer.events.value import now
from loopsteer.services.telemetry.usage_metrics import UsageMetrics
from tests.harness.metrics import families, samples
from tests.harness.processes import ROOT, free_port
from tests.harness.samples import ASSISTANT, BALANCED
from tests.harness.waiting import until

PRICED = replace(BALANCED, price=Price(input=1e6, cached_input=0, output=2e6))
DEFINITION = replace(ASSISTANT, models={**ASSISTANT.models, "balanced": PRICED})
OURS = "assistant", "balanced", "1"


async def request(loop):
    async with loop.run() as run:
        request = await asyncio.wrap_future(run.request())
        request.answering()
        run.record(usage={"input_tokens": 5, "cached_input_tokens": 3, "output_tokens": 1})
        request.succeeded()


async def reaches(port, name, labels, value):
    async def is_there():
        return (await samples(port, name)).get(labels) == value

    await until(is_there)


async def test_every_replica_counts_each_request_once_and_a_new_one_none_from_before(site):
    ports = [free_port() for _ in range(3)]
    for port in ports[:2]:
        await site.serve(http=("127.0.0.1", port))
    steer = await site.client()
    await steer.define(DEFINITION)
    await reaches(ports[0], "spend_dollars_total", OURS, 0)
    loops = [await steer.start(f"l{n}", definition="assistant") for n in range(12)]
    await asyncio.gather(*map(request, loops))
    for n, loop in enumerate(loops[:2]):
        await loop.change(ChangeModel(replace(BALANCED, name=f"unlisted-{n}")))
        await request(loop)
    for port in ports[:2]:
        await reaches(port, "unpriced_requests_total", ("assistant", "other", "1"), 2)
        await reaches(port, "first_token_seconds_count", OURS, 12)
        assert (await samples(port, "spend_dollars_total"))[OURS] == 48
        tokens = await samples(port, "tokens_total")
        assert {key[1]: n for key, n in tokens.items() if key[2] == "balanced"} == {
            "input": 24,
            "cached_input": 36,
            "output": 12,
        }
    await site.serve(http=("127.0.0.1", ports[2]))
    await request(loops[5])
    await reaches(ports[2], "spend_dollars_total", OURS, 4)


async def test_the_alerts_and_the_dashboard_use_only_metrics_that_there_are(site):
    await site.serve(http=("127.0.0.1", port := free_port()))
    text = "".join(
        (ROOT / "deploy" / name).read_text() for name in ("alerts.yml", "dashboard.json")
    )
    used = {re.sub("_total$|_bucket$", "", name) for name in re.findall(r"loopsteer_\w+", text)}
    assert used <= {family.name for family in await families(port)}


async def test_a_model_that_is_written_inline_goes_by_its_name(site):
    await site.serve(http=("127.0.0.1", port := free_port()))
    steer = await site.client()
    await steer.define(Definition(name="plain", model=PRICED))
    await reaches(port, "spend_dollars_total", ("plain", PRICED.name, "1"), 0)
    await request(await steer.start("a", definition="plain"))
    await reaches(port, "spend_dollars_total", ("plain", PRICED.name, "1"), 4)
    await reaches(port, "first_token_seconds_count", ("plain", PRICED.name, "1"), 1)
    await reaches(port, "model_requests_total", ("plain", PRICED.name, "ok"), 1)


def test_the_series_are_bounded_however_many_revisions_come_and_no_spend_is_lost():
    metrics = UsageMetrics(list)
    for revision in range(3000):
        metrics.spent(("d", str(revision), "m"), Spend(at=now(), requests=1, cost=1))
    dollars = [sample.value for sample in next(metrics.collect()).samples]
    assert (len(dollars), sum(dollars)) == (1001, 3000)


def test_a_sample_of_waits_stands_for_all_of_its_requests():
    metrics = UsageMetrics(list)
    metrics.waited(("d", "1", "m"), 101, 70, [0.2, 1.5])
    *_, waits = metrics.collect()
    counts = {sample.labels.get("le", sample.name): sample.value for sample in waits.samples}
    assert [counts[bound] for bound in ("0.1", "0.25", "1.0", "2.0", "+Inf")] == [
        0,
        51,
        51,
        101,
        101,
    ]
