"""Make an agent framework obey its loop. Each adapter is an extra, and is imported by name."""

from ..wire.provider import CannotEnforce

__all__ = ["CannotEnforce"]
