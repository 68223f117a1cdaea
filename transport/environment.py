"""Reads environment variables."""

import os
from pathlib import Path


def variable(name: str) -> str:
    """Returns a variable, or "". Strips spaces, and the CR that a Windows `.env` leaves."""
    return os.environ.get(name, "").strip()


def config_folder(program: str) -> Path:
    return Path(variable("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), program)  # noqa: PTH111
