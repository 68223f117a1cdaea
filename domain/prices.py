"""What a request costs: at a model's own `price`, else at its provider's list price."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from ..events.model import Model, Price
from ..events.spend import Spend
from ..events.value import EMPTY, now
from .tokens import Tokens, Usage, is_understood, parts

# The settings of a request that change its price, and the values of them that do not.
TERMS = "service_tier", "speed"
_STANDARD = "auto", "default", "standard", "standard_only", "on_demand"
_CACHE_WRITE, _CACHE_WRITE_1H = 1.25, 2.0  # times the input price, as Anthropic bills them
DIGITS = 12  # decimals of a dollar; more would show floating-point error

Terms = tuple[tuple[str, str], ...]


class Rates(NamedTuple):
    """In dollars for a million tokens, or for a million searches or requests."""

    above: float  # they apply to a request with more input tokens than this
    input: float
    cached: float
    cache_write: float
    cache_write_1h: float
    output: float
    audio_input: float
    audio_output: float
    searches: float = 0
    requests: float = 0

    def cost(self, tokens: Tokens) -> float:
        cached = min(tokens.cached, tokens.input)
        written = min(tokens.cache_write, tokens.input - cached)
        for_an_hour = min(tokens.cache_write_1h, written)
        heard = min(tokens.audio_input, tokens.input - cached - written)
        spoken = min(tokens.audio_output, tokens.output)
        return (
            (tokens.input - cached - written - heard) * self.input
            + cached * self.cached
            + (written - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + heard * self.audio_input
            + (tokens.output - spoken) * self.output
            + spoken * self.audio_output
            + tokens.searches * self.searches
            + (tokens.requests or 1) * self.requests
        ) / 1e6


class Tariff(NamedTuple):
    tiers: tuple[Rates, ...]  # those for the longest prompts first
    is_exact: bool  # false if the price of the request's terms is unknown

    def cost(self, tokens: Tokens) -> float:
        """The cost in dollars. Several requests are assumed to share the tokens evenly."""
        each = tokens.input / max(tokens.requests, 1)
        return next(rates for rates in self.tiers if each > rates.above).cost(tokens)

    def is_exact_for(self, tokens: Tokens) -> bool:
        """Whether the cost is exact. A sum of requests may hide one at the long-prompt rate."""
        may_be_long = len(self.tiers) > 1 and tokens.input > self.tiers[-2].above
        return self.is_exact and not (tokens.requests > 1 and may_be_long)


def charge_for(
    model: Model | None,
    usage: Usage | None,
    at: datetime,
    served_model: str | None = None,
    estimated: bool = False,
) -> Spend:
    """Prices a request that was made at that time. `estimated` says that its counts are a guess."""
    usage = usage or EMPTY
    terms = tuple(
        (name, value[:64])
        for name in TERMS
        if isinstance(value := usage.get(name), str) and value not in _STANDARD
    )
    cost, total, is_whole = 0.0, Tokens(), is_understood(usage)
    for tokens, other in parts(usage):
        total = total.plus(tokens)
        billed = Model(provider=model.provider, name=other) if model and other else model
        if (tariff := _tariff(billed, other or served_model, at, terms)) is None:
            is_whole = False
        elif tokens.any:
            cost += tariff.cost(tokens)
            estimated = estimated or not tariff.is_exact_for(tokens)
    requests = max(round(total.requests), 1)
    return Spend(
        at=at,
        requests=requests,
        input_tokens=round(total.input),
        cached_input_tokens=round(total.cached),
        output_tokens=round(total.output),
        cost=round(cost, DIGITS),
        estimated=requests if estimated and is_whole else 0,
        unpriced=0 if is_whole or (model and is_free(model)) else requests,
    )


def cost_of(model: Model, tokens: Tokens) -> float | None:
    """In US dollars, at the standard price of this moment. None if the price is unknown."""
    tariff = _tariff(model, None, now(), ())
    return tariff.cost(tokens) if tariff else None


def has_price(model: Model) -> bool:
    return cost_of(model, Tokens()) is not None


def is_free(model: Model) -> bool:
    return cost_of(model, Tokens(input=1, output=1)) == 0


def load_list_prices() -> Any:
    """Returns genai-prices' data. The first call takes 0.3 s, so make it on a thread."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def _tariff(model: Model | None, served: str | None, at: datetime, terms: Terms) -> Tariff | None:
    if model is None:
        return None
    if model.price:
        return Tariff((_own_rates(model.price),), is_exact=not terms)
    # The served model is the one that is billed: an Azure deployment may have any name.
    return _list_tariff(model.provider, (served, model.name), at.timestamp() // 60, terms)


@lru_cache(maxsize=256)
def _own_rates(price: Price) -> Rates:
    def given(dollars: float | None, times_input: float) -> float:
        return price.input * times_input if dollars is None else dollars

    return Rates(
        above=-1,
        input=price.input,
        cached=given(price.cached_input, 1),
        cache_write=given(price.cache_write, _CACHE_WRITE),
        cache_write_1h=given(price.cache_write_1h, _CACHE_WRITE_1H),
        output=price.output,
        audio_input=price.input,
        audio_output=price.output,
    )


@lru_cache(maxsize=1024)
def _list_tariff(
    provider: str, names: tuple[str | None, ...], minute: float, terms: Terms
) -> Tariff | None:
    """Looks up a list price. It is cached by the minute, since genai-prices is slow."""
    at = datetime.fromtimestamp(minute * 60, UTC)
    for name in filter(None, names):
        with suppress(LookupError):
            find = load_list_prices().find_provider_model
            _, listed = find(name.removeprefix("models/"), None, provider, None)
            prices = listed.get_prices(at, dict(terms))
            is_exact = not terms or prices != listed.get_prices(at)
            return _as_tariff({k: v for k, v in vars(prices).items() if v is not None}, is_exact)
    return None


def _as_tariff(prices: Mapping[str, Any], is_exact: bool) -> Tariff | None:
    if prices and "input_mtok" not in prices:
        return None  # the model is billed by the page or by the hour
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    tiers = (_list_rates(prices, above) for above in sorted({-1, *starts}, reverse=True))
    return Tariff(tuple(tiers), is_exact)


def _list_rates(prices: Mapping[str, Any], above: int) -> Rates:
    def rate(name: str, otherwise: float = 0) -> float:
        price = prices.get(name, otherwise)
        if not hasattr(price, "tiers"):
            return float(price)
        return float([price.base, *(t.price for t in price.tiers if t.start <= above)][-1])

    input, output = rate("input_mtok"), rate("output_mtok")
    cache_write = rate("cache_write_mtok", input)
    return Rates(
        above=above,
        input=input,
        cached=rate("cache_read_mtok", input),
        cache_write=cache_write,
        cache_write_1h=rate("cache_write_1h_mtok", cache_write),
        output=output,
        audio_input=rate("input_audio_mtok", input),
        audio_output=rate("output_audio_mtok", output),
        searches=rate("web_searches_kcount") * 1000,
        requests=rate("requests_kcount") * 1000,
    )
