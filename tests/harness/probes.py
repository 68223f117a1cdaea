"""Looks at a deployment as an operator's tools do."""

import asyncio
import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import loopsteer


async def get(port, path):
    def fetch():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    return await asyncio.to_thread(fetch)


async def is_ready(port):
    return (await get(port, "/readyz"))[0] == 200


async def gauge(port, name):
    families = text_string_to_metric_families((await get(port, "/metrics"))[1])
    return next(f.samples[0].value for f in families if f.name == f"loopsteer_{name}")


async def cli(*arguments, **options):
    return await asyncio.to_thread(loopsteer, *arguments, **options)


async def doctor_says(cause, code=1, **options):
    """It is killed, and the test fails, if it has not answered in the 20 s that it promises."""
    done = await cli("doctor", timeout=20, **options)
    said = done.stdout + done.stderr
    assert (done.returncode, cause in said) == (code, True), said


def logged(process, text):
    """The entries of a replica's log that hold this text, but for refusals of single requests."""
    entries = [json.loads(line) for line in process.output.splitlines() if line.startswith("{")]
    return [entry for entry in entries if text in json.dumps(entry) and "verb" not in entry]
