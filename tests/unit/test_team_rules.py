"""The two questions of overlap that teams rest on, against trying every case."""

from fnmatch import fnmatchcase
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from loopsteer.domain.team_checks import check_teams
from loopsteer.events.errors import ChangeError
from loopsteer.events.selector import can_all_be_met, matches, requirements
from loopsteer.events.team import Team

NAMES = ["".join(letters) for length in range(1, 9) for letters in product("ab", repeat=length)]
PARTS = "a", "!a", "a=1", "a!=1", "a=2", "a in (1,2)", "a notin (1,2)", "b=1", "b!=1", "!b"
LABELS = [
    {key: value for key, value in zip("ab", values, strict=True) if value}
    for values in product(("", "1", "2", "3"), repeat=2)
]
patterns = st.text("ab*", min_size=1, max_size=4)


@given(patterns, patterns)
def test_two_patterns_are_refused_just_if_a_name_matches_both(one, other):
    teams = {"x": Team(definitions=(one,)), "y": Team(definitions=(other,))}
    shared = any(fnmatchcase(name, one) and fnmatchcase(name, other) for name in NAMES)
    try:
        check_teams(teams, teams)
    except ChangeError:
        assert shared
    else:
        assert not shared


@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4).map(",".join))
def test_a_selector_can_be_met_just_if_some_labels_meet_it(selector):
    assert can_all_be_met(requirements(selector)) == any(matches(it, {}, selector) for it in LABELS)
