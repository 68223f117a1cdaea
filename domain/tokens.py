"""Reads the tokens in a `usage`, as the providers and the frameworks write it."""

from collections.abc import Mapping
from operator import add
from typing import Any, NamedTuple, Self, TypeGuard

from ..events.value import EMPTY

Usage = Mapping[str, Any]

_MOST = 2**40  # a larger count is a mistake, and would overflow a sum
_INPUT, _OUTPUT = ("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens")
# For each field of Tokens, the names that it goes by. The first is ours.
# A dot leads into a nested table, where "in" and "out" stand for the tables of details.
_NAMES = {
    "input": _INPUT,
    "cached": (
        *("cached_input_tokens", "cached_tokens", "cache_read_tokens", "cache_read_input_tokens"),
        *("prompt_cache_hit_tokens", "in.cached_tokens", "in.cache_read"),
    ),
    "output": _OUTPUT,
    "cache_write": (
        *("cache_write_tokens", "cache_creation_input_tokens"),
        *("in.cache_write_tokens", "in.cache_creation"),
    ),
    "requests": ("requests",),
    "cache_write_1h": (
        "cache_write_1h_tokens",
        *("cache_creation.ephemeral_1h_input_tokens", "in.ephemeral_1h_input_tokens"),
    ),
    "reasoning": ("reasoning_tokens", "out.reasoning_tokens", "out.thinking_tokens"),
    "audio_input": ("input_audio_tokens", "in.audio_tokens"),
    "audio_output": ("output_audio_tokens", "out.audio_tokens"),
    "searches": ("web_searches", "server_tool_use.web_search_requests"),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names}
_OURS = [names[0] for names in _NAMES.values()]
_DETAILS = {
    **dict.fromkeys(("prompt_tokens_details", "input_tokens_details", "input_token_details"), "in"),
    **dict.fromkeys(("completion_tokens_details", "output_tokens_details"), "out"),
}
_APART = ("compaction", "advisor_message")  # Anthropic's iterations that its totals leave out


class Tokens(NamedTuple):
    input: float = 0  # those read from the cache, and written to it, included
    cached: float = 0
    output: float = 0  # reasoning included
    cache_write: float = 0  # those kept for an hour included
    requests: float = 0
    cache_write_1h: float = 0
    reasoning: float = 0
    audio_input: float = 0
    audio_output: float = 0
    searches: float = 0

    @classmethod
    def of(cls, usage: Usage | None) -> Self:
        """The counts at the top of a `usage`. Its `parts` may have more."""
        counts = _counts(usage := usage or EMPTY)
        input, output = counts.get("input", 0), counts.get("output", 0)
        if written := max(counts.get("cache_write", 0), counts.get("cache_write_1h", 0)):
            counts["cache_write"] = written
        is_anthropics = "cache_read_input_tokens" in usage or "cache_creation_input_tokens" in usage
        if is_anthropics and "prompt_tokens" not in usage:  # its input leaves the cache out
            counts["input"] = input = input + counts.get("cached", 0) + written
        # Gemini counts reasoning only in the total, and xAI apart from the completion.
        total, reasoning = usage.get("total_tokens"), counts.get("reasoning", 0)
        if input and _is_count(total) and total > input + output:
            counts["output"] = total - input
        elif reasoning > output:
            counts["output"] = output + reasoning
        return cls(**counts)

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(add, self, other))

    def times(self, factor: float) -> "Tokens":
        return Tokens(*(count and count * factor for count in self))

    @property
    def any(self) -> bool:
        return bool(self.input or self.output)

    def as_usage(self) -> dict[str, float]:
        return {name: count for name, count in zip(_OURS, self, strict=True) if count}


def parts(usage: Usage) -> list[tuple[Tokens, str | None]]:
    """Splits a request's usage into billed parts, each with its model if that differs."""
    found: list[tuple[Tokens, str | None]] = [(Tokens.of(usage), None)]
    iterations = usage.get("iterations")
    for each in iterations if isinstance(iterations, list | tuple) else ():
        if isinstance(each, dict) and each.get("type") in _APART:
            found.append((Tokens.of(each), str(each.get("model") or "") or None))
    return found


def is_understood(usage: Usage) -> bool:
    """False if the input or the output may be under a name, or of a type, that we cannot read."""
    has_input, has_output = (
        _is_count(usage.get(ours, usage.get(theirs))) for ours, theirs in (_INPUT, _OUTPUT)
    )
    if has_input == has_output:
        return has_input
    return all(
        (name in _FIELDS or name == "total_tokens") and _is_count(value)
        for name, value in usage.items()
        if "token" in name.lower() and not isinstance(value, dict)
    )


def _counts(usage: Usage, within: str = "") -> dict[str, float]:
    counts: dict[str, float] = {}
    for name, value in usage.items():
        if not value:
            continue
        if isinstance(value, dict) and not within:
            counts = _counts(value, f"{_DETAILS.get(name, name)}.") | counts
        elif (field := _FIELDS.get(f"{within}{name}")) and _is_count(value):
            counts[field] = value
    return counts


def _is_count(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value <= _MOST
