"""What tokens cost: at a model's own `price`, else at its provider's list price."""

from collections.abc import Mapping
from operator import add
from typing import Any, NamedTuple, Self

from ..events.model import Model

_MOST = 2**53  # of any count; more is a slip, and would overflow a sum
# The adapters write the first name of each. The others are the SDKs', for loops written by hand.
_NAMES = {
    "input": ("input_tokens", "prompt_tokens"),
    "cached": ("cached_input_tokens", "cached_tokens", "cache_read_tokens"),
    "output": ("output_tokens", "completion_tokens"),
    "cache_write": ("cache_write_tokens",),
    "requests": ("requests",),
}


class Tokens(NamedTuple):
    input: float = 0  # the cached ones included
    cached: float = 0
    output: float = 0
    cache_write: float = 0
    requests: float = 0

    @classmethod
    def of(cls, usage: Mapping[str, Any] | None) -> Self:
        if not usage:
            return cls()

        def count(names: tuple[str, ...]) -> float:
            for name in names:
                if isinstance(n := usage.get(name), int | float) and 0 <= n <= _MOST:
                    return n
            return 0

        return cls(*map(count, _NAMES.values()))

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(add, self, other))

    def times(self, factor: float) -> "Tokens":
        return Tokens(*(count * factor for count in self))

    @property
    def any(self) -> bool:
        return bool(self.input or self.output)


def cost_of(model: Model, tokens: Tokens) -> float | None:
    """In US dollars. None if the price is unknown."""
    cached = min(tokens.cached, tokens.input)
    if price := model.price:
        for_cached = price.input if price.cached_input is None else price.cached_input
        fresh = (tokens.input - cached) * price.input
        return (fresh + cached * for_cached + tokens.output * price.output) / 1e6
    import genai_prices  # a quarter of a second, which most programs never need

    # Long prompts cost more for each token, so many short requests must not look like a long one.
    requests = max(round(tokens.requests), 1)
    written = min(tokens.cache_write, tokens.input - cached)
    input, output = round(tokens.input / requests), round(tokens.output / requests)
    each = genai_prices.Usage(
        input_tokens=input,
        cache_read_tokens=int(cached / requests),
        cache_write_tokens=int(written / requests),
        output_tokens=output,
    )
    try:
        one = genai_prices.calc_price(each, model.name, provider_id=model.provider)
    except (LookupError, ValueError):
        return None
    # Scaled, and not multiplied, so that rounding to whole tokens loses nothing.
    parts = (one.input_price, tokens.input, input), (one.output_price, tokens.output, output)
    return sum(float(price) * used / priced for price, used, priced in parts if priced)
