"""Names, and the subjects and streams made of them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any

from .errors import ChangeError, quoted
from .record import TURN_KINDS, Record

DEFAULT_PREFIX = "loopsteer"

NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
ACTOR = re.compile(r"(?=.{1,128}\Z)[A-Za-z0-9_@+-]+(\.[A-Za-z0-9_@+-]+)*")
_PREFIX = re.compile(r"[A-Za-z0-9_-]{1,64}")


def _check(text: str, pattern: re.Pattern[str], field: str, rule: str) -> str:
    if not pattern.fullmatch(text):
        message = f"{quoted(text)} is no valid {field}: use {rule}"
        raise ChangeError("bad_request", message, field=field)
    return text


def check_name(name: str, field: str = "name") -> str:
    return _check(name, NAME, field, "1 to 128 letters, digits, _ and -")


def loop_for(key: str) -> str:
    """The id of the loop for any text, such as a conversation's. It does not give the text away."""
    if not key or not isinstance(key, str):
        raise ChangeError("bad_request", "a key is text that is not empty", field="key")
    return f"k-{sha256(key.encode(errors='surrogatepass')).hexdigest()[:32]}"


@lru_cache(maxsize=1024)
def identity_for(actor: str) -> str:
    """The name under which an actor's groups are stored. It is a hash, to be a valid name."""
    return sha256(actor.encode()).hexdigest()[:32]


def check_actor(actor: str) -> str:
    rule = "1 to 128 letters, digits, _ - @ + and single dots between them"
    return _check(actor, ACTOR, "actor", rule)


@dataclass(frozen=True)
class Subjects:
    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        _check(self.prefix, _PREFIX, "prefix", "1 to 64 letters, digits, _ and -")

    @property
    def journal_stream(self) -> str:
        return self.prefix.upper()

    @property
    def turns_stream(self) -> str:
        return f"{self.journal_stream}_TURNS"

    @property
    def mirror_stream(self) -> str:
        return f"{self.journal_stream}_MIRROR"

    @property
    def snapshots_stream(self) -> str:
        return f"{self.journal_stream}_SNAPSHOTS"

    @property
    def roll_call(self) -> str:
        """The subject on which replicas ask each other for their status."""
        return f"{self.prefix}.replicas"

    @property
    def health(self) -> str:
        """The subject on which a replica passes clients' reports on to all replicas."""
        return f"{self.prefix}.health"

    def command(self, verb: str, name: str, actor: str) -> str:
        return f"{self.prefix}.cmd.{verb}.{check_name(name)}.{actor}"

    def query(self, what: str, name: str | None = None) -> str:
        subject = f"{self.prefix}.query.{what}"
        return subject if name is None else f"{subject}.{check_name(name)}"

    def journal(self, aggregate: str = ">") -> str:
        """An aggregate is written `<kind>.<name>`, such as `loop.billing-7`."""
        return f"{self.prefix}.journal.{aggregate}"

    def events(self, aggregate: str = ">") -> str:
        return f"{self.prefix}.events.{aggregate}"

    def turns(self, loop: str = ">") -> str:
        return f"{self.prefix}.turns.{loop}"

    def snapshots(self, part: str = ">") -> str:
        return f"{self.prefix}.snapshots.{part}"

    def of(self, record: Record[Any]) -> str:
        """Where a record is stored."""
        return (self.turns if record.kind in TURN_KINDS else self.journal)(record.filed)

    def may_reply_to(self, subject: str) -> bool:
        """True for an inbox. A reply sent elsewhere could be stored, or taken for a command."""
        another_journal = subject.split(".", 2)[1:2] in (["journal"], ["turns"], ["snapshots"])
        ours = subject.startswith((f"{self.prefix}.", "$"))
        if ours or (another_journal and not subject.startswith("_")):
            return False
        return 0 < len(subject) <= 1024 and subject.isascii()  # more can close our connection
