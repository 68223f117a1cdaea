"""Catalog and identity digests. They equal the looprig harness's, so the JSON follows Go's."""

from collections.abc import Sequence
from decimal import Decimal
from hashlib import sha256
from typing import Any

import orjson

from ..events.catalog import HARNESS_MANAGED, CatalogEntry
from ..events.model import NO_EFFORT, Model
from ..events.value import Value, fields_of

_GO_ESCAPES = {c.encode(): b"\\u%04x" % ord(c) for c in "<>&\u2028\u2029"}


class RuntimeIdentity(Value, frozen=True, kw_only=True):
    """What a runtime is, for comparing fingerprints. `model_alias` is the target alias."""

    profile: str = ""
    catalog_digest: str = ""
    source: str = ""
    selection_kind: str = ""
    model_alias: str = ""
    target_provider: str = ""
    target_model: str = ""
    effort: str = NO_EFFORT

    @property
    def digest(self) -> str:
        """The identity's SHA-256, or "" if no field is set."""
        fields = fields_of(self, RuntimeIdentity)
        fields["effort"] = self.effort or NO_EFFORT
        if self.selection_kind == HARNESS_MANAGED:
            fields.update(model_alias="", target_provider="", target_model="", effort="")
        given = _given(**fields)
        if given == {"effort": NO_EFFORT}:
            return ""
        return _digest({"domain": "loop/runtime-identity/v1", **given})


def catalog_digest(entries: Sequence[CatalogEntry]) -> str:
    return _digest({"entries": [_entry(entry) for entry in entries]})


def _entry(entry: CatalogEntry) -> dict[str, Any]:
    configuration = {
        "source": entry.source,
        "credential": entry.credential,
        "models": [
            {
                "source": option.source,
                "credential": option.credential,
                **_given(native_small_model=option.native_small_model),
                "target": _target(option.target),
            }
            for option in entry.models
        ],
    }
    return {
        "agent_type": entry.agent_type,
        "agent_harness": entry.agent_harness,
        "profile": entry.profile,
        **_given(description=entry.description),
        "configuration_fingerprint": _digest(configuration),
        "selection_kind": entry.selection_kind,
        "default": entry.default,
        "default_model": entry.default_model,
        **_given(small_model=entry.small_model, needs_small_model=entry.needs_small_model),
        "models": [
            {
                "alias": option.alias,
                **_given(description=option.description),
                "default_effort": option.default_effort,
                "efforts": option.efforts,
            }
            for option in entry.models
        ],
    }


def _target(model: Model) -> dict[str, Any]:
    caps, limits, sampling = model.caps, model.limits, model.sampling
    return {
        "provider": model.provider,
        "api_format": model.api_format,
        "name": model.name,
        "origin": int(model.origin == "catalog"),
        "capabilities": {
            "AcceptsImages": caps.accepts_images,
            "Tools": caps.tools,
            "Thinking": caps.thinking,
            "StructuredOutput": caps.structured_output,
            "StructuredOutputWithTools": caps.structured_output_with_tools,
            "ThinkingDialect": caps.thinking_dialect,
            "PromptCaching": caps.prompt_caching,
        },
        "limits": {
            "WindowTokens": limits.window_tokens,
            "MaxInputTokens": limits.max_input_tokens,
            "MaxOutputTokens": limits.max_output_tokens,
        },
        "sampling": {
            "Temperature": _float(sampling.temperature),
            "TopP": _float(sampling.top_p),
            "MaxTokens": sampling.max_tokens,
            "Stop": sampling.stop or None,
            "Effort": "" if sampling.effort == NO_EFFORT else sampling.effort,
        },
    }


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _float(number: float | None) -> orjson.Fragment | None:
    if number is None:
        return None
    plain = number == 0 or 1e-6 <= abs(number) < 1e21
    return orjson.Fragment(format(Decimal(repr(number)).normalize(), "f" if plain else "e"))


def _digest(document: dict[str, Any]) -> str:
    text = orjson.dumps(document)
    for character, escape in _GO_ESCAPES.items():
        text = text.replace(character, escape)
    return sha256(text).hexdigest()
