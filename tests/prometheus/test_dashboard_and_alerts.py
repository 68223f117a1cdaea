"""The dashboard's queries and the alert rules, in a real Prometheus that scrapes two replicas."""

import asyncio
import json
import subprocess
from contextlib import suppress

import httpx2
import pytest
from msgspec.structs import replace

from loopsteer.client import Failure
from tests.harness.processes import ROOT, Process, free_port
from tests.harness.spending import ask, shop
from tests.harness.waiting import collect, until

VARIABLES = {
    "$definition": ".*",
    "$__rate_interval": "1m",
    "$__interval": "1m",
}  # as Grafana fills in


@pytest.fixture
async def prometheus(site, spawn, tmp_path):
    """Asks its API, once it has scraped both replicas."""
    ports, address = [free_port(), free_port()], f"127.0.0.1:{free_port()}"
    for port in ports:
        await site.serve(http=("127.0.0.1", port))
    targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "deploy/alerts.yml")],
        "scrape_configs": [{"job_name": "loopsteer", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = [ROOT / "build/prometheus/prometheus", f"--web.listen-address={address}"]
    command += [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    await asyncio.to_thread(spawn, Process(command, tmp_path / "log", "Server is ready"))
    async with httpx2.AsyncClient(base_url=f"http://{address}/api/v1", trust_env=False) as http:

        async def get(path, **parameters):
            reply = (await http.get(path, params=parameters)).json()
            assert reply["status"] == "success", (parameters, reply)
            return reply["data"]

        yield get


async def values(prometheus, query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    return [float(each["value"][1]) for each in (await prometheus("query", query=query))["result"]]


async def alerts(prometheus):
    found = (await prometheus("alerts"))["alerts"]
    return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in found}


async def test_every_panel_has_data_and_each_trouble_raises_its_alert(site, prometheus):
    steer = await site.client()
    await steer.define(shop())
    await steer.define(replace(shop(), name="slow"))
    loops = [await steer.start(f"l{n}", definition="shop") for n in range(40)]

    async def both_are_scraped_and_all_is_quiet():
        series = await values(prometheus, 'loopsteer_spend_dollars_total{model="dear"}')
        return len(series) == 4 and not await alerts(prometheus)

    await until(both_are_scraped_and_all_is_quiet)

    await steer.spend_limit("near", definition="shop", dollars=1, warn_at=0.1)
    await steer.spend_limit("halt", selector="team=nobody", dollars=0)
    await steer.define(shop(system="Worse."), percent=30)
    for loop in loops:
        async with loop.run() as run:
            await ask(run)
            run.record(failure=Failure("agent") if run.handle.definition.revision == 2 else None)
        async with loop.turn() as turn:
            turn.record(failure=Failure("agent") if turn.handle.definition.revision == 2 else None)
    for n in range(6):
        async with (await steer.start(f"s{n}", definition="slow")).turn() as turn:
            turn.record(failure=Failure("timeout"))

    wanted = {"ModelHanging", "SpendLimitReached", "SpendLimitNear", "GuardTookCanaryBack"}
    raised = {}

    async def all_are_raised():
        raised.update(await alerts(prometheus))
        return wanted <= {*raised}

    with suppress(TimeoutError):
        await until(all_are_raised)
    assert wanted <= {*raised}
    assert "shop@2" in raised["GuardTookCanaryBack"] and "halt" in raised["SpendLimitReached"]
    rules = [rule for group in (await prometheus("rules"))["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}

    dashboard = json.loads((ROOT / "deploy/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    async with loops[0].run() as run:
        await ask(run)  # so that the histogram rises between two scrapes
    for query in queries:

        async def has_data(query=query):
            return any(value >= 0 for value in await values(prometheus, query))

        with suppress(TimeoutError):
            await until(has_data, 10)
        assert await has_data(), query

    # `increase` extrapolates, so the counters stand in for it. Two replicas must not double them.
    spent, [row] = queries[0].replace("increase", "last_over_time"), await collect(steer.usage())

    async def agrees_with_usage():
        return await values(prometheus, spent) == [pytest.approx(row.cost)]

    await until(agrees_with_usage, 10)


def test_the_total_outlasts_its_replicas_and_only_a_shared_limit_pages(tmp_path):
    """A dollar a minute for an hour. After half of it, both pods are replaced."""
    panel = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"][0]
    step, [reduce] = panel["interval"], panel["options"]["reduceOptions"]["calcs"]
    query = panel["targets"][0]["expr"].replace("$definition", ".*").replace("$__interval", step)
    pods = {"a": "0+0.5x60", "b": "0+0.5x62", "c": "_x58 0+0.5x62", "d": "_x60 0+0.5x60"}
    series = {
        f'spend_dollars_total{{definition="d", instance="{pod}"}}': values
        for pod, values in pods.items()
    }
    alerts = []
    for each_loop, severity in {"true": "ticket", "false": "page"}.items():
        labels = f'limit="l", each_loop="{each_loop}", state="reached"'
        series[f"spend_limit_state{{{labels}}}"] = "1 1"
        summary = "The spend limit l is reached; loopsteer spend-limit raises it"
        labels = {"limit": "l", "each_loop": each_loop, "severity": severity}
        alerts.append({"exp_labels": labels, "exp_annotations": {"summary": summary}})
    total = f"round({reduce}_over_time(({query})[1h:{step}]))"
    case = {
        "interval": "30s",
        "input_series": [{"series": f"loopsteer_{n}", "values": v} for n, v in series.items()],
        "promql_expr_test": [{"expr": total, "eval_time": "1h", "exp_samples": [{"value": 60}]}],
        "alert_rule_test": [
            {"alertname": "SpendLimitReached", "eval_time": "1m", "exp_alerts": alerts}
        ],
    }
    file = tmp_path / "cases.yml"
    file.write_text(json.dumps({"rule_files": [f"{ROOT}/deploy/alerts.yml"], "tests": [case]}))
    subprocess.run([ROOT / "build/prometheus/promtool", "test", "rules", file], check=True)
