"""Serves the providers' own APIs over HTTP, from the same `wire/` that the adapters use."""
