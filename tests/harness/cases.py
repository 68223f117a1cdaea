import json
from pathlib import Path

import pytest


def load(name):
    text = (Path(__file__).parents[1] / "conformance" / f"{name}.jsonl").read_bytes()
    return [json.loads(line) for line in text.splitlines()]


def cases(name):
    params = [pytest.param(case["input"], case["expect"], id=case["id"]) for case in load(name)]
    return pytest.mark.parametrize(("given", "expect"), params)
