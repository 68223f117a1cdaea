"""Two prompts, word by word."""

from textwrap import indent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopsteer.projections.revisions import prompt_diff
from loopsteer.projections.wordwise import side_by_side
from tests.harness.world import World
from tests.unit.test_rollouts import saying


def diff_of(*texts):
    bound = (World(saying(text)).fleet.definition("assistant")[1] for text in texts)
    return prompt_diff(*bound, ("old", "new"))


def marked(diff):
    """The words that differ, on each side."""
    [prompt] = side_by_side(diff)
    return [[t for it in prompt.passages for t, differs in it[side] if differs] for side in (0, 1)]


@pytest.mark.parametrize(
    ("old", "new", "removed", "added"),
    [
        ("Refund up to $50, kindly.", "Refund up to $100, kindly. Ask.", ["50"], ["100", "Ask."]),
        ("-- rules\nBe kind", "++ rules\nBe kind", ["--"], ["++"]),
        ("返金は五十円まで", "返金は百円まで", ["五十"], ["百"]),
        ("one two", "one  two", ["one"], ["one"]),
    ],
)
def test_only_the_words_that_differ_are_marked(old, new, removed, added):
    assert marked(diff_of(old, new)) == [removed, added]
    assert marked(indent(diff_of(old, new), "  ")) == [removed, added]


def test_one_word_is_found_in_a_huge_line_and_a_cut_diff_is_still_read():
    words = [f"w{n % 50}" for n in range(9000)]
    diff = diff_of(" ".join(words), " ".join([*words[:4000], "new", *words[4001:]]))
    assert marked(diff) == [["w0"], ["new"]]
    assert marked(diff[:60] + "…")[1] == []


lines = st.lists(st.text("ab -+@.", min_size=1).filter(str.strip), min_size=1, max_size=3)


@given(lines, lines)
def test_each_side_is_its_own_text(old, new):
    for prompt in side_by_side(diff_of("\n".join(old), "\n".join(new))):
        for side, text in enumerate((old, new)):
            shown = ("".join(piece for piece, _ in it[side]) for it in prompt.passages)
            assert "\n".join(filter(None, shown)).strip() == "\n".join(text).strip()
