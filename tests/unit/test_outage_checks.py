"""The fault suite's checks on working agents can fail."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from loopsteer.events.override import FailoverSet, OverrideReverted, Parts, Select
from loopsteer.events.turn import TurnEnded
from tests.chaos.outage import Ran, violations


def step(id, kind, at):
    data = kind(select=Select(), set=Parts(model="backup"))
    return at, SimpleNamespace(id=id, data=data, time=datetime.fromtimestamp(at, UTC))


STEPS = [step("f.1", FailoverSet, 10), step("f.2", OverrideReverted, 20)]
TIMES = dict.fromkeys(("started_at", "expires_at", "ended_at"), datetime.now(UTC))
ENDED = TurnEnded(
    turn="t", version=1, record_hash="", lease=1, stale=False, outcome="done", model="m", **TIMES
)


@pytest.mark.parametrize(
    ("ran", "found"),
    [
        (Ran("a", "t", "m", "f.1", 11, 12), None),
        (Ran("a", "t", "m", None, 9, 11), None),
        (Ran("a", "other", "m"), "never recorded"),
        (Ran("a", "t", "other"), "recorded on m"),
        (Ran("a", "t", "m", None, 11, 12), "not diverted as"),
        (Ran("a", "t", "m", "f.1", 21, 22), "not diverted as"),
    ],
)
def test_the_checker_sees_each_kind_of_violation(ran, found):
    problems = [*violations([ran], STEPS, [SimpleNamespace(data=ENDED)])]
    assert [problem[: len(found)] for problem in problems] == ([found] if found else [])
