"""A runtime catalog's entries, and the tuple that resolving one yields."""

from collections.abc import Sequence

from .model import NO_MODEL, Model
from .value import Value

EXPLICIT = "explicit"
HARNESS_MANAGED = "harness-managed"


class ModelOption(Value, frozen=True, kw_only=True):
    alias: str = ""
    description: str = ""
    source: str = ""
    credential: str = ""
    native_small_model: str = ""
    target: Model = NO_MODEL
    default_effort: str = ""
    efforts: Sequence[str] = ()


class CatalogEntry(Value, frozen=True, kw_only=True):
    agent_type: str = ""
    agent_harness: str = ""
    profile: str = ""
    description: str = ""
    source: str = ""
    credential: str = ""
    selection_kind: str = ""
    default: bool = False
    default_model: str = ""
    small_model: str = ""
    needs_small_model: bool = False
    models: Sequence[ModelOption] = ()

    def option(self, alias: str) -> ModelOption | None:
        return next((option for option in self.models if option.alias == alias), None)


class Runtime(Value, frozen=True, kw_only=True):
    """A resolved tuple. A harness-managed one has no aliases and no target."""

    agent_type: str
    agent_harness: str
    profile: str
    source: str
    credential: str
    selection_kind: str
    model_alias: str = ""
    target_alias: str = ""
    small_model: str = ""
    native_small_model: str = ""
    target: Model | None = None
    effort: str
    identity_digest: str


class RuntimeChoice(Value, frozen=True, kw_only=True):
    """What a parent asks of a catalog. An effort of None is the model's default; "none" is none."""

    catalog: str
    harness: str | None = None
    source: str | None = None
    alias: str | None = None
    effort: str | None = None


class CatalogPublished(Value, frozen=True, kw_only=True):
    """The record of a catalog's revision, which is the record's version."""

    digest: str
    entries: tuple[CatalogEntry, ...]
