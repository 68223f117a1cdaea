"""The rules, with no I/O. The aggregates are left out here, since they load eventsourcing."""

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
