"""What can go wrong, as it travels in a reply and as it is raised."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self, get_args

from .value import Instant, Value, fields_of

# fmt: off
RequestKind = Literal[
    "bad_request", "too_large", "overloaded", "unavailable", "forbidden", "journal_corrupt",
    "journal_replaced", "outcome_unknown", "command_id_reused", "context_done", "version_conflict",
    "durable_append_failed", "cannot_serve", "check_failed", "empty_export", "needs_approval",
]
LoopKind = Literal[
    "unknown_loop", "unknown_definition", "unknown_catalog", "unknown_version", "unknown_turn",
    "unknown_override", "loop_exists", "loop_exited", "loop_shutting_down", "turn_ended",
    "no_changes", "invalid_mode", "invalid_model", "invalid_effort", "override_lost",
    "rollout_running", "rolled_back", "unknown_spend_limit", "spend_limit",
]
TeamKind = Literal["invalid_teams", "unknown_team", "unknown_proposal", "proposal_closed"]
DefinitionKind = Literal[
    "missing_name", "invalid_tool_limits", "invalid_tool", "duplicate_mode", "missing_initial_mode",
    "invalid_initial_mode", "duplicate_context_transport", "invalid_context_transport",
    "invalid_mode_binding", "invalid_fallback", "invalid_failover", "invalid_idle",
    "invalid_guard",
]
CatalogKind = Literal[
    "invalid_identifier", "invalid_description", "invalid_credential", "invalid_source",
    "invalid_selection_kind", "missing_default_model", "invalid_default_model",
    "invalid_small_model", "duplicate_alias", "duplicate_effort", "invalid_default_effort",
    "duplicate_harness", "default_harness_count", "native_alias_conflict", "derived_alias_conflict",
    "unknown_agent", "unknown_harness", "unknown_source", "unknown_model", "incompatible_effort",
]
# fmt: on
Kind = RequestKind | LoopKind | TeamKind | DefinitionKind | CatalogKind


# The `cause` of an `unavailable` that waiting will not mend.
JOURNAL_DAMAGED = "journal_damaged"
INDEXING = "indexing"  # the `cause` of an `overloaded` that ends when the index is built


class Problem(Value, frozen=True, kw_only=True):
    """The `error` of a reply."""

    kind: str
    message: str
    field: str | None = None
    cause: str | None = None
    index: int | None = None
    allowed: tuple[str, ...] | None = None
    version: int | None = None
    position: int | None = None
    limit: str | None = None  # the spend limit that refuses it
    resets_at: Instant | None = None


@dataclass(eq=False, repr=False)
class LoopsteerError(Exception):
    """The base of all errors. Its attributes are those of a `Problem`."""

    kind: Kind
    message: str
    _: KW_ONLY
    field: str | None = None
    cause: str | None = None
    index: int | None = None
    allowed: Sequence[str] | None = None
    version: int | None = None
    position: int | None = None
    limit: str | None = None
    resets_at: Instant | None = None

    def __post_init__(self) -> None:
        super().__init__(self.kind, self.message)
        self.allowed = None if self.allowed is None else tuple(self.allowed)

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(**fields_of(problem, Problem))  # a LoopRefusal has a field more

    @property
    def problem(self) -> Problem:
        return Problem(**fields_of(self, Problem))


class ChangeError(LoopsteerError):
    """A refusal: the request changed nothing, and never will."""


class DefinitionError(ChangeError):
    """A definition breaks a rule."""


class RuntimeCatalogError(ChangeError):
    """A catalog breaks a rule, or has no such runtime. The offending value is never repeated."""


class SpendLimitExceeded(ChangeError):
    """The spend limit named `limit` bars a request, until `resets_at` if that is not None."""


class Unavailable(ChangeError):
    """NATS, the service or its journal could not be reached, and nothing was attempted."""


class OutcomeUnknown(LoopsteerError):
    """The command may or may not be applied. Resend it with `command_id` to find out."""

    command_id: str | None = None


def error_for(problem: Problem, verb: str) -> LoopsteerError:
    """The exception for a reply's error, of the same class as the rules raise in-process."""
    if problem.kind == "outcome_unknown":
        return OutcomeUnknown.of(problem)
    if problem.kind in ("unavailable", "overloaded"):
        return Unavailable.of(problem)
    if problem.kind == "spend_limit":
        return SpendLimitExceeded.of(problem)
    if problem.kind not in get_args(RequestKind):
        if verb == "define":
            return DefinitionError.of(problem)
        if verb == "catalog" or problem.kind in get_args(CatalogKind):
            return RuntimeCatalogError.of(problem)
    return ChangeError.of(problem)


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Puts a file's name, or a place in one, before the message of any error."""
    try:
        yield
    except LoopsteerError as error:
        error.message = f"{place}: {error.message}"
        raise


def quoted(text: str) -> str:
    """A user's text for a message: in quotes, on one line, and short."""
    return json.dumps(text if len(text) <= 64 else text[:63] + "…", ensure_ascii=False)


def counted(number: int, noun: str) -> str:
    """Returns `1 loop`, or `1,200 loops`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """Returns `a, b and c`, cut short if there are many."""
    shown = [
        word if word.isprintable() and 0 < len(word) <= 64 else quoted(word) for word in words[:12]
    ]
    if len(words) > len(shown):
        shown.append(f"{len(words) - len(shown)} more")
    if len(shown) < 2:
        return shown[0] if shown else "none"
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
