"""Label selectors, as kubectl writes them: `env=prod,team!=pay,tier in (1,2),canary,!legacy`."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from . import limits
from .errors import ChangeError, quoted

# The characters that these exclude belong to other syntaxes, and would silently match nothing.
_KEY = r"""[^\s=!(),<>"'*|&~]+"""
_VALUE = r"""[^=!(),<>"'*|~]*"""
_REQUIREMENT = re.compile(
    rf"(?P<absent>!?)\s*(?P<bare>{_KEY})"
    rf"|(?P<key>{_KEY})\s*(?P<operator>==?|!=)(?P<value>{_VALUE})"
    rf"|(?P<member>{_KEY})\s+(?P<set>in|notin)\s*\((?P<values>{_VALUE}(?:,{_VALUE})*)\)"
)
_COMMA = re.compile(r",(?![^(]*\))")  # outside brackets


class Requirement(NamedTuple):
    key: str
    values: tuple[str, ...] | None  # None is any
    negated: bool  # a loop without the key meets a negated one

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        return self.negated != (value is not None if self.values is None else value in self.values)


@lru_cache(maxsize=1024)
def requirements(selector: str | None) -> tuple[Requirement, ...]:
    """Raises `bad_request` for the first part that is no requirement."""
    limits.check_text("selector", selector, limits.SELECTOR)
    parts = () if selector is None else _COMMA.split(selector)
    return tuple(_requirement(part.strip()) for part in parts)


def matches(labels: Mapping[str, str], wanted: Mapping[str, str], selector: str | None) -> bool:
    """Whether a loop's labels hold all that are wanted, and meet the selector."""
    return wanted.items() <= labels.items() and (
        selector is None or all(part.is_met_by(labels) for part in requirements(selector))
    )


def can_all_be_met(parts: Sequence[Requirement]) -> bool:
    """Whether some labels could meet all the requirements. `*` stands for any unnamed value."""
    for key in {part.key for part in parts}:
        about = [part for part in parts if part.key == key]
        values = {"*"}.union(*(part.values or () for part in about))
        tried: list[Mapping[str, str]] = [{}, *({key: value} for value in values)]
        if not any(all(part.is_met_by(labels) for part in about) for labels in tried):
            return False
    return True


def as_labels(selector: str, wanted: Mapping[str, str]) -> dict[str, str] | None:
    """The selector and `wanted` as plain labels, or None if the selector says more than that."""
    labels = dict(wanted)
    for key, values, negated in requirements(selector):
        if negated or values is None or (labels.setdefault(key, values[0]),) != values:
            return None
    return labels


def _requirement(text: str) -> Requirement:
    found = _REQUIREMENT.fullmatch(text)
    if found and found["bare"] and ":" not in text:
        return Requirement(found["bare"], None, bool(found["absent"]))
    if found and found["key"]:
        value, negated = found["value"].strip(), found["operator"] == "!="
        if value or not negated:  # `team!=$UNSET` would be the whole fleet
            return Requirement(found["key"], (value,), negated)
    if found and found["member"]:
        values = tuple(value.strip() for value in found["values"].split(","))
        if all(values):
            return Requirement(found["member"], values, found["set"] == "notin")
    message = (
        f"{quoted(text)} is no selector; write env=prod, team!=pay, env in (prod,staging), "
        "env notin (dev), canary or !canary, with commas between them"
    )
    raise ChangeError("bad_request", message, field="selector")
