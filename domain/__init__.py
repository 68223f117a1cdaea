"""The rules, with no I/O: they work in a plain script as well as in the service."""

from ..events import (
    Caps,
    CatalogEntry,
    ChangeError,
    Definition,
    DefinitionError,
    Limits,
    Mode,
    Model,
    ModelOption,
    RuntimeCatalogError,
    Sampling,
    ToolLimits,
    Transport,
)
from .binding import bind
from .catalog import ResolvedRuntime, RuntimeCatalog
from .digests import RuntimeIdentity
from .fleet import Fleet
from .loop import Loop
from .override import Override

__all__ = [
    "Caps",
    "CatalogEntry",
    "ChangeError",
    "Definition",
    "DefinitionError",
    "Fleet",
    "Limits",
    "Loop",
    "Mode",
    "Model",
    "ModelOption",
    "Override",
    "ResolvedRuntime",
    "RuntimeCatalog",
    "RuntimeCatalogError",
    "RuntimeIdentity",
    "Sampling",
    "ToolLimits",
    "Transport",
    "bind",
]
