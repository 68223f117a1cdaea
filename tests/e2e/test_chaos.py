from types import SimpleNamespace

import pytest

from tests.chaos.history import Call, violations
from tests.chaos.run import run


@pytest.mark.timeout(400)
async def test_the_promises_hold_through_a_short_run(tmp_path):
    assert await run(tmp_path, faults=3, commands=2000) == []


async def test_without_compare_and_swap_the_checker_fails(tmp_path):
    problems = await run(tmp_path, faults=0, commands=1000, agents=0, unsafe="compare-and-swap")
    assert any(problem.startswith("two records have version") for problem in problems)


def record(version, command_id):
    data = SimpleNamespace(model=SimpleNamespace(name="m"), effort="low")
    return SimpleNamespace(subject="a", version=version, commandid=command_id, data=data)


APPLIED = Call("a", 0, 1, "c", wanted=("m", "low"), outcome="applied", version=2)


@pytest.mark.parametrize(
    ("calls", "records", "found"),
    [
        ([APPLIED], [], "lost"),
        ([APPLIED], [record(2, "c"), record(3, "c")], "applied twice"),
        ([Call("a", 0, 1, "c", outcome="version_conflict")], [record(2, "c")], "not acknowledged"),
        ([Call("a", 0, 1, "c")], [], "a valid command"),
        ([APPLIED, Call("a", 2, 3, outcome="read", version=1)], [record(2, "c")], "stale"),
        (
            [Call("a", 0, 1, outcome="read", version=2, shown=("m", "high"))],
            [record(2, "c")],
            "showed",
        ),
    ],
)
def test_the_checker_sees_each_kind_of_violation(calls, records, found):
    [violation] = violations(calls, records)
    assert violation.startswith(found)
