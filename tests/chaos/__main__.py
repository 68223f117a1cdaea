"""The long run of the fault suite: `make chaos`."""

import argparse
import asyncio
import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from tests.chaos.run import run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=60)
parser.add_argument("--commands", type=int, default=50_000)
parser.add_argument("--writers", type=int, default=32)
parser.add_argument("--burst", type=int, default=300, help="commands at once, every second")
parser.add_argument("--agents", type=int, default=24, help="at work on a dying provider")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--nats", help="the nats-server program")
parser.add_argument("--only", help="only the faults whose name has this word, as in partition")
parser.add_argument(
    "--unsafe",
    nargs="?",
    const="compare-and-swap",
    choices=["compare-and-swap", "quorum", "diversion"],
    help="take this safeguard out; the run must then fail",
)
options = parser.parse_args()
logging.getLogger("loopsteer").setLevel(logging.ERROR)  # every fault is an outage to some client

with tempfile.TemporaryDirectory() as folder:
    running = run(Path(folder), **vars(options), say=partial(print, flush=True))
    problems = uvloop.run(asyncio.wait_for(running, 600 + 60 * options.faults))
print(*problems[:20], f"{len(problems)} violations", sep="\n")
sys.exit(bool(problems))
