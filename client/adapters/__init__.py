"""Make an agent framework obey its loop. Each adapter is an extra, and is imported by name."""

from .provider import CannotEnforce

__all__ = ["CannotEnforce"]
