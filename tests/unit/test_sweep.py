"""The sweep's rules, with no server."""

from hypothesis import given
from hypothesis import strategies as st

from loopsteer.domain.marks import Mark, marks
from loopsteer.domain.sweep import steps
from loopsteer.events.override import CarriedOverride, Parts


def override(name, model="backup"):
    return CarriedOverride(name=name, set=Parts(model=model), author="ana")


A, B = override("a"), override("b")
STACKS = st.lists(
    st.builds(override, st.sampled_from("abcd"), st.sampled_from("xy")), unique_by=lambda o: o.name
)


@given(STACKS, STACKS)
def test_the_steps_lead_to_what_is_due_and_touch_each_override_once(carried, due):
    planned, taken = [*steps(carried, due)], []
    while step := next(steps(carried, due), None):
        carried = step.taken(carried)
        taken.append(step)
    assert ([*carried], taken) == (due, planned)
    assert len({step.override.name for step in taken}) == len(taken)


def test_a_loop_takes_the_next_failover_before_it_sheds_the_last():
    assert [(step.override, step.applies) for step in steps([A], [B])] == [(B, True), (A, False)]


def of(name, *arguments):
    return {mark for marked, mark in marks(*frozen(arguments)) if marked == name}


def frozen(value):
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def test_an_override_is_adopted_once_no_turn_from_before_it_is_open():
    in_line = {Mark.MATCHED, Mark.CARRIED, Mark.APPLIED}
    assert of("a", [A], [A], [], [[]]) == {Mark.MATCHED, Mark.MOVING}
    assert of("a", [A], [A], [A], [[]]) == in_line | {Mark.IN_TURN}
    assert of("a", [A, B], [A, B], [A, B], [[A]]) == in_line | {Mark.ADOPTED}


def test_a_loop_that_cannot_take_new_terms_refuses_them_and_sheds_the_old():
    assert of("a", [override("a", "nope")], [], [A], []) == {
        Mark.MATCHED,
        Mark.REFUSED,
        Mark.CARRIED,
        Mark.MOVING,
    }
