"""Turn ids that say when they were made, as version 7 UUIDs in hex.

Any text will do for an id. One of these spares the service a search of the loop's older turns.
"""

import re
import secrets
import time

_TIMED = re.compile(r"([0-9a-f]{12})7[0-9a-f]{3}[89ab][0-9a-f]{15}")


def new_turn_id() -> str:
    random = secrets.token_hex(9)
    return f"{time.time_ns() // 1_000_000:012x}7{random[:3]}8{random[3:]}"


def made_at(turn: str) -> float | None:
    """When a version 7 id was made, in seconds since 1970. None for any other id."""
    return int(timed[1], 16) / 1000 if (timed := _TIMED.fullmatch(turn)) else None
