"""A model descriptor: which model, where, and what it can do. It never holds a secret."""

import sys
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from .limits import check_finite
from .value import Count, Value, freeze, unset

NO_EFFORT = "none"
EFFORTS = (NO_EFFORT, "minimal", "low", "medium", "high", "xhigh", "max")
LOOPBACK = ("localhost", "127.0.0.1", "::1")  # the hosts that need neither TLS nor a key
API_FORMATS = ("openai", "openai-chat", "openai-responses", "anthropic")  # that the adapters speak

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Dollars = Annotated[float, Meta(ge=0, le=10**9)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Caps(Value, frozen=True, kw_only=True):
    accepts_images: bool = False
    tools: bool = False
    thinking: bool = False
    structured_output: bool = False
    structured_output_with_tools: bool = False
    prompt_caching: bool = False
    thinking_dialect: str = ""


class Limits(Value, frozen=True, kw_only=True):
    """In tokens; 0 is unknown."""

    window_tokens: Count = 0
    max_input_tokens: Count = 0
    max_output_tokens: Count = 0


class Sampling(Value, frozen=True, kw_only=True):
    temperature: Finite | None = None
    top_p: Finite | None = None
    max_tokens: Integer | None = None
    stop: Sequence[str] = ()
    effort: str = NO_EFFORT

    def __post_init__(self) -> None:
        check_finite("temperature", self.temperature)
        check_finite("top_p", self.top_p)
        freeze(self)
        unset(self, effort=NO_EFFORT)


class Price(Value, frozen=True, kw_only=True):
    """In US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None  # None: as much as other input
    cache_write: Dollars | None = None  # None: a quarter more than other input
    cache_write_1h: Dollars | None = None  # None: twice as much as other input

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            check_finite(f"price.{field}", getattr(self, field))


class Transport(Value, frozen=True, kw_only=True):
    provider: str = ""
    api_format: str = ""
    base_url: str = ""


_CUSTOM: Literal["custom"] = "custom"
_NO_CAPS, _NO_LIMITS, _NO_SAMPLING = Caps(), Limits(), Sampling()


class Model(Value, frozen=True, kw_only=True, cache_hash=True):
    provider: str = ""
    api_format: str = ""
    base_url: str = ""
    plain_http: bool = False  # admits http beyond loopback
    name: str = ""
    origin: Literal["custom", "catalog"] = _CUSTOM
    caps: Caps = _NO_CAPS
    limits: Limits = _NO_LIMITS
    sampling: Sampling = _NO_SAMPLING
    efforts: Sequence[str] | None = None  # None: it supports all
    price: Price | None = None

    def __post_init__(self) -> None:
        freeze(self)
        unset(self, origin=_CUSTOM, caps=_NO_CAPS, limits=_NO_LIMITS, sampling=_NO_SAMPLING)

    @property
    def key(self) -> tuple[str, str]:
        return self.provider, self.name

    @property
    def served_at(self) -> tuple[str, str, str]:
        """The provider, name and URL. Health is tracked for each of these triples."""
        return self.provider, self.name, self.base_url

    @property
    def transport(self) -> Transport:
        return Transport(provider=self.provider, api_format=self.api_format, base_url=self.base_url)

    @property
    def supported_efforts(self) -> tuple[str, ...]:
        """The efforts that this model supports, lowest first."""
        listed = self.efforts
        return EFFORTS if listed is None else tuple(e for e in EFFORTS if e in listed)

    def has_smaller_window_than(self, other: "Model | None") -> bool:
        return other is not None and 0 < self.limits.window_tokens < other.limits.window_tokens

    def at_effort(self, effort: str) -> Self:
        if effort == self.sampling.effort:
            return self
        return replace(self, sampling=replace(self.sampling, effort=effort))


NO_MODEL = Model()
