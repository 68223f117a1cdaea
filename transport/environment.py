"""Reads environment variables."""

import os


def variable(name: str) -> str:
    """Empty if unset. Stray spaces are cut off, and so is the CR that a Windows `.env` leaves."""
    return os.environ.get(name, "").strip()
