"""Which models one block can call, with its keys and in the APIs that its program speaks."""

import logging
from collections.abc import Collection, Mapping
from functools import lru_cache
from hashlib import blake2b

from ...events.loop import Handle, Selection
from ...events.model import Model
from .provider import CannotEnforce, Provider
from .vendors import Api

log = logging.getLogger("loopsteer")


class ModelAccess:
    def __init__(self, keys: Mapping[str, str], speaks: Collection[Api]) -> None:
        self.speaks = speaks  # the APIs in which the latest request can be written
        self.only_at: str | None = None  # the endpoint that keeps that request's history, if any
        self._keys = keys
        self._providers: dict[tuple[Model, str], Provider] = {}
        self._warned_of: set[Model] = set()

    def provider(self, model: Model, effort: str) -> Provider:
        if (found := self._providers.get((model, effort))) is None:
            found = self._providers[model, effort] = Provider.at(model, effort, self._keys)
        return found

    def key_label(self, setting: Handle | Selection) -> str | None:
        """Labels the key for a setting, or returns None if the request cannot go there."""
        if setting.model is None:
            return None
        try:
            provider = self.provider(setting.model, setting.effort)
        except CannotEnforce as refusal:
            if isinstance(setting, Selection) and setting.model not in self._warned_of:
                self._warned_of.add(setting.model)
                log.warning("the fallback %s is passed over: %s", setting.model_alias, refusal)
            return None
        speaks_it = any(api in self.speaks for api in provider.apis)
        has_history = self.only_at is None or self.only_at == provider.endpoint
        return key_label(provider.key) if speaks_it and has_history else None


@lru_cache(1024)
def key_label(key: str) -> str:
    """A 16-bit hash that tells keys apart in reports, and is too short to reveal one."""
    return blake2b(key.encode(errors="replace"), digest_size=2, person=b"loopsteer").hexdigest()
