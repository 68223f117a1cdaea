"""Lays a unified diff of prompts out side by side, with the words that differ marked."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby
from textwrap import dedent
from typing import NamedTuple

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
# Chinese and Japanese have no spaces, so there each character counts as a word.
_WORD = re.compile(r"(?:[^\W\u3040-\u9fff]+|\S)\s*|\s+")
_MOST_PAIRS = 4_000_000  # of an old word and a new one. More would hold up the server.

Words = list[tuple[str, bool]]  # pieces of text, and whether each differs


class Passage(NamedTuple):
    old: Words
    new: Words
    line: int | None  # where it begins in the old text, if lines before it are left out


class Prompt(NamedTuple):
    part: str  # such as `system`
    old: str  # the revision's name
    new: str
    passages: list[Passage]


@lru_cache(maxsize=64)
def side_by_side(diff: str) -> list[Prompt]:
    """Reads what `prompt_diff` wrote, also if that was indented or cut short since."""
    prompts: list[Prompt] = []
    lines, names = iter(dedent(diff).split("\n")), ["", ""]
    for line in lines:
        if line.startswith(("--- ", "+++ ")):
            names[line[0] == "+"], _, part = line[4:].partition(" ")
            prompts += [Prompt(part, names[0], names[1], [])] * (line[0] == "+")
        elif prompts and (hunk := _HUNK.fullmatch(line)):
            start, old, new = (int(number or 1) for number in hunk.groups())
            for is_same, block in groupby(
                _hunk(lines, old, new), lambda it: it[:1] not in ("+", "-")
            ):
                prompts[-1].passages.append(
                    _passage([*block], is_same, start if start > 1 else None)
                )
                start = 0
    return prompts


def _hunk(lines: Iterator[str], old: int, new: int) -> Iterator[str]:
    """Counts a hunk's lines, since one of a prompt may look like a header."""
    while old + new > 0 and (line := next(lines, None)) is not None:
        old, new = old - (line[:1] != "+"), new - (line[:1] != "-")
        yield line


def _passage(lines: list[str], is_same: bool, start: int | None) -> Passage:
    old, new = ("\n".join(it[1:] for it in lines if it[:1] != other) for other in "+-")
    if is_same:
        return Passage([(old, False)], [(new, False)], start)
    sides = _WORD.findall(old), _WORD.findall(new)
    marked: tuple[Words, Words] = [], []
    for differs, *spans in _spans(*sides):
        for words, (first, last), pieces in zip(sides, spans, marked, strict=True):
            text = "".join(words[first:last])
            word = text.rstrip() or text
            pieces += [it for it in ((word, differs), (text[len(word) :], False)) if it[0]]
    return Passage(*marked, start)


def _spans(
    old: list[str], new: list[str]
) -> Iterator[tuple[bool, tuple[int, int], tuple[int, int]]]:
    """Spaces count only where nothing else differs."""
    bare = [word.strip() for word in old], [word.strip() for word in new]
    a, b = (old, new) if bare[0] == bare[1] else bare
    head = tail = 0
    if len(a) * len(b) > _MOST_PAIRS:
        head = _alike(a, b)
        tail = _alike(a[head:][::-1], b[head:][::-1])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    middle = [("replace", 0, len(a), 0, len(b))]
    if len(a) * len(b) <= _MOST_PAIRS:
        middle = [*SequenceMatcher(None, a, b).get_opcodes()]
    yield False, (0, head), (0, head)
    for tag, i, j, k, m in middle:
        yield tag != "equal", (head + i, head + j), (head + k, head + m)
    yield False, (len(old) - tail, len(old)), (len(new) - tail, len(new))


def _alike(a: list[str], b: list[str]) -> int:
    """How many words the two begin with alike."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (one, other) in pairs if one != other), min(len(a), len(b)))
