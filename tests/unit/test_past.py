"""A replica holds an old record only while a turn pins it."""

from types import SimpleNamespace

from loopsteer.services.state.past import Past


def test_records_that_no_turn_pins_are_let_go_a_few_at_a_time():
    pinned = {f"l{number}" for number in range(600)}
    past = Past(stream=None, is_pinned=lambda loop, version: loop in pinned)
    for loop in pinned:
        past.keep(None, SimpleNamespace(subject=loop, version=1))
    pinned = {"l7"}
    past.release()
    assert 580 < len(past._pinned) < 600
    for _ in range(60):
        past.release()
    assert [*past._pinned] == [("l7", 1)]
