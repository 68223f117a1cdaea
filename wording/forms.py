"""Words the console's forms, for a person who sees their fields and not the command."""

import re
from typing import NamedTuple

from ..events.errors import LoopsteerError, counted
from ..events.loop import Handle
from ..events.override import OverrideReport
from ..events.record import TURN_KINDS, TYPES
from ..events.rollout import DefinitionReport
from ..events.spend_limit import SpendLimitReport
from . import loops, overrides, revisions, spend_limits
from .layout import Cell, State
from .values import dollars, in_words

PURPOSES = {
    "change": "Its next turn runs on what you choose here.",
    "interrupt": "Cancels the turns that are open now. It can begin new ones, unless it stops.",
    "stop": "Refuses new turns, and stops the loop once the open ones have ended.",
    "override": "Lays a mode, model or effort over many loops, until it is reverted or expires.",
    "share": "Changes the share of its loops that have it, and nothing else.",
    "extend": "Changes when it expires, and nothing else.",
    "revert": "Leaves every loop as it would have been without it.",
    "keep_failover": "Keeps the loops on the fallback, with no trial of their own model.",
    "end_failover": "Sends the loops back at once. A run that fails there still falls back.",
    "rollout": "Moves loops to a revision. Begin with a share; to go back, choose an older one.",
    "widen": "Gives the canary's revision to more loops. At 100% it becomes the default.",
    "back": "Ends the canary, sends its loops back, and marks its revision as taken back.",
    "spend_limit": "Changes its amount, for good or for a time. At 0 it halts its loops.",
    "remove_spend_limit": "Its loops can then spend any amount, unless another limit covers them.",
}

_NOTHING_SET = "Choose a mode, a model or an effort."
_PERCENT = "Give a number from 0 to 100."
_TIME = "Choose a time in the future."
_DATE = "Choose a date and a time."
# By the command's field: the form's field, and our own words if the refusal's are for programs.
_FAULTS = {
    "changes": ("model", _NOTHING_SET),
    "set": ("model", _NOTHING_SET),
    "select": ("selector", "Say which loops it is for."),
    "select.percent": ("percent", _PERCENT),
    "percent": ("percent", _PERCENT),
    "when_model": ("when_model", "This limits only a change of model, so choose a model below."),
    "expires_at": ("until", _TIME),
    "expires_in": ("expires_in", _TIME),
    "dollars": ("dollars", "Give an amount in dollars, from 0 to a billion."),
    "types": ("types", "Choose a type from the list."),
    "outcome": ("outcome", "Choose an outcome from the list."),
    "until": ("until", _DATE),
    "since": ("since", "Choose a date and a time that is not after the end."),
}
_AS_REFUSED = "name", "reason", "selector", "definition", "mode", "model", "effort", "revision"
_FOR_PROGRAMS = re.compile(r"(^| )--[a-z]|^start it first")
NO_REASON = "say why, so that the journal can tell others"


class Fault(NamedTuple):
    field: str
    text: str


def present(target: Handle | OverrideReport | DefinitionReport | SpendLimitReport) -> Cell:
    """Says in one line how a form's target stands."""
    match target:
        case Handle():
            return [State(target.status), " ", loops.setting_text(target)]
        case OverrideReport():
            return [State(target.status), " ", overrides.summary(target)]
        case SpendLimitReport():
            return f"{spend_limits.summary(target)}. {dollars(target.spent)} is spent."
        case DefinitionReport(rollout=None):
            return f"{counted(target.loops, 'loop')}; new ones get revision {target.default}"
    return revisions.rollout_text(target.rollout)


def types() -> list[tuple[str, str]]:
    """Returns each filter for the log's `types`, with its text."""
    pairs = {tuple(name.split(".")[1:3]) for name in TYPES.values()}
    names = {it for kind, did in pairs if kind not in TURN_KINDS for it in (kind, f"{kind}.{did}")}
    return [(it, ": ".join(map(in_words, it.split(".")))) for it in sorted(names - {"spend"})]


def fault_of(error: LoopsteerError) -> Fault | None:
    """Returns None unless the error is about one of a form's fields."""
    if error.kind in ("unknown_loop", "unknown_team"):
        return Fault(error.kind.removeprefix("unknown_"), refusal(error))
    is_slip = error.kind in ("bad_request", "no_changes", "too_large") or "invalid" in error.kind
    if is_slip and error.field in _FAULTS:
        return Fault(*_FAULTS[error.field])
    field = (error.field or "").rpartition(".")[2]
    return Fault(field, sentence(error.message)) if is_slip and field in _AS_REFUSED else None


def refusal(error: LoopsteerError) -> str:
    """Leaves out what is meant for programs: the names of types, and advice about options."""
    if error.kind == "rolled_back":
        return sentence(error.message.rpartition(". ")[0])
    if error.kind == "bad_request" and error.message.startswith(f"{error.field}: "):
        return f"This address has a mistake in its “{error.field}”."
    what, _, advice = error.message.rpartition("; ")
    return sentence(what if what and _FOR_PROGRAMS.search(advice) else error.message)


def sentence(message: str) -> str:
    """Ends a message with a full stop. Only a common word gets a capital, since names have case."""
    is_word = message.partition(" ")[0] in ("a", "an", "the", "there", "this", "it", "no", "say")
    return (message[:1].upper() + message[1:] if is_word else message) + "." * (message[-1] != "?")
