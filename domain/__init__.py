"""The rules, with no I/O. What is named here loads no eventsourcing, which the aggregates do."""

from ..events.catalog import CatalogEntry, ModelOption
from ..events.definition import Definition, Mode, ToolLimits
from ..events.errors import ChangeError, DefinitionError, RuntimeCatalogError
from ..events.model import Caps, Limits, Model, Sampling, Transport
from .binding import bind
from .catalog import ResolvedRuntime, RuntimeCatalog
from .digests import RuntimeIdentity

__all__ = [
    "Caps",
    "CatalogEntry",
    "ChangeError",
    "Definition",
    "DefinitionError",
    "Limits",
    "Mode",
    "Model",
    "ModelOption",
    "ResolvedRuntime",
    "RuntimeCatalog",
    "RuntimeCatalogError",
    "RuntimeIdentity",
    "Sampling",
    "ToolLimits",
    "Transport",
    "bind",
]
