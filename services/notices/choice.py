"""Which records are worth a notice."""

from collections.abc import Iterable
from typing import Any

from ...events.errors import ChangeError, quoted
from ...events.record import OLDER_TYPES, TURN_KINDS, TYPES, Record
from ...events.subjects import Subjects
from ...wording.notices import is_by_a_person, topic_of

DEFAULT_TYPES = ("emergency", "override", "failover", "spend_limit", "spend", "rollout")

_NAMES = [name.split(".")[1:3] for name in TYPES.values()]
_ACTIONS = [(kind, action) for kind, action in _NAMES if kind not in TURN_KINDS]
# For each word that may be chosen, the kinds of aggregate whose records it can mean.
_KINDS = {
    **{word: {kind} for kind, action in _ACTIONS for word in (kind, f"{kind}.{action}")},
    **{word: {kind for kind, action in _ACTIONS if action == word} for _, word in _ACTIONS},
    "failover": {"override"},
    "rollout": {"rollout", "definition"},
}


class Choice:
    """The chosen types. Each is a kind (`override`), an action (`stopped`), or both."""

    def __init__(self, types: Iterable[str]) -> None:
        self._words = {_word_for(name) for name in types}

    def subjects(self, subjects: Subjects) -> list[str]:
        """Returns the subjects to consume, so that NATS filters out the many loop records."""
        kinds = {kind for word in self._words for kind in _KINDS[word]}
        return [subjects.journal(f"{kind}.*") for kind in sorted(kinds)]

    def __contains__(self, record: Record[Any]) -> bool:
        words = {topic_of(record), record.action, f"{record.kind}.{record.action}"}
        if "failover" not in words or is_by_a_person(record):  # `override` omits automatic ones
            words.add(record.kind)
        return not words.isdisjoint(self._words)


def _word_for(name: str) -> str:
    word = ".".join(name.split(".")[1:3]) if name in (*TYPES.values(), *OLDER_TYPES) else name
    if word not in _KINDS:
        words = ", ".join(sorted(word for word in _KINDS if "." not in word))
        message = f"{quoted(name)} is no type of notice; there are {words}"
        raise ChangeError("bad_request", message, field="type")
    return word
