"""Finds likely mistakes in a file: what is valid, yet plainly meant as something else.

Programs that send a definition keep the harness's rules, in which 0 and `none` mean "inherit".
"""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

from msgspec.structs import asdict, replace

from ..events.definition import BoundDefinition
from ..events.errors import listed, quoted
from ..events.model import API_FORMATS, NO_EFFORT, Model
from .prices import cost_of
from .tokens import Tokens

# Dollars for a million tokens. A lower price must be meant for a single token.
_LEAST_PRICE, _LEAST_CACHE_PRICE = 0.001, 0.0001
_FORMAT_NAMES = {name: name for name in API_FORMATS} | {
    "responses": "openai-responses",
    "chat": "openai-chat",
    "completions": "openai-chat",
    "chat-completions": "openai-chat",
    "openai-chat-completions": "openai-chat",
    "openai-compatible": "openai-chat",
    "messages": "anthropic",
    "anthropic-messages": "anthropic",
}


def model_mistakes(model: Model, homes: Mapping[str, str]) -> Iterator[str]:
    """Yields a model's likely mistakes. `homes` has each known provider's URL, if any.

    Other providers and formats are free text, for agents that call their models by hand.
    """
    if " " in model.base_url:
        yield "base_url has a space in it; write %20 if that is meant"
    if model.api_format not in API_FORMATS and (near := _near(model.api_format, _FORMAT_NAMES)):
        meant = _FORMAT_NAMES[near]
        yield (
            f'api_format is {quoted(model.api_format)}; write "{meant}", '
            f"one of {listed(API_FORMATS)}"
        )
    if model.provider not in homes and (near := _near(model.provider, homes)):
        # Behind a gateway the provider's name is free text, except that it selects Anthropic's API.
        is_its_own = not model.base_url or model.base_url.startswith(homes[near])
        if is_its_own or (near == "anthropic" and not model.api_format):
            yield f'provider is {quoted(model.provider)}; write "{near}", as the adapters know it'
    yield from _price_mistakes(model)


def _price_mistakes(model: Model) -> Iterator[str]:
    if (price := model.price) is None:
        return
    rule = "prices are in dollars for a million tokens"
    for field, dollars in asdict(price).items():
        least = _LEAST_PRICE if field in ("input", "output") else _LEAST_CACHE_PRICE
        if dollars and dollars < least:
            yield f"price.{field} looks like that of one token; {rule}, so write {dollars * 1e6:g}"
    # The price of a thousand tokens could be a cheap model's, so only its list price can tell.
    if 0 < price.input < 0.1:
        usual = (cost_of(replace(model, price=None), Tokens(input=1000)) or 0) * 1000
        if usual > 300 * price.input:
            meant = f"{price.input * 1000:g}"
            yield f"price.input looks like that of a thousand tokens; {rule}, so write {meant}"


def definition_mistakes(table: Mapping[str, Any], bound: BoundDefinition) -> Iterator[str]:
    """Yields a definition's likely mistakes. Only `table`, as written, tells 0 from unset."""
    for written, mode in zip([table, *table.get("modes", ())], bound.modes, strict=True):
        where = f"mode {quoted(mode.name)}: " if mode.name else ""
        for tool in written.get("tools") or ():
            if "," in tool:
                yield (
                    f"{where}the tool {quoted(tool)} is taken as one name; "
                    "list each tool by its own"
                )
        for limit, value in written.get("tool_limits", {}).items():
            if value == 0 and (inherited := getattr(mode.tool_limits, limit)):
                instead = (
                    "give a larger one" if limit == "result_bytes" else "write tools = [] for none"
                )
                yield (
                    f"{where}{limit} = 0 would become {inherited}; leave it out for that, "
                    f"or {instead}"
                )
        if written.get("effort") == NO_EFFORT != mode.effort:
            yield (
                f'{where}effort = "none" would become the base\'s {mode.effort}; leave it out for '
                "that, or make none the base's and give the other modes their own"
            )


def _near(text: str, known: Sequence[str] | Mapping[str, str]) -> str | None:
    plain = normalize("NFKC", text).lower().replace("_", "-").replace(" ", "-")
    return next(iter(get_close_matches(plain, [*known], 1, cutoff=0.8)), None)
