"""Reads a replica's `/metrics`."""

import asyncio
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families


async def families(port):
    page = await asyncio.to_thread(lambda: urlopen(f"http://127.0.0.1:{port}/metrics").read())
    return [*text_string_to_metric_families(page.decode())]


async def samples(port, name):
    """The values of one metric, each under the values of its labels in the order of their names."""
    return {
        tuple(value for _, value in sorted(sample.labels.items())): sample.value
        for family in await families(port)
        for sample in family.samples
        if sample.name == f"loopsteer_{name}"
    }
