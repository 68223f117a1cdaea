"""How large things may be. Sizes are UTF-8 bytes."""

import re
from collections.abc import Mapping
from math import isfinite

from .errors import ChangeError

KIB = 1024

MESSAGE = 1024 * KIB  # NATS's default max_payload; more closes the connection
PAGE = MESSAGE - 16 * KIB  # leaves room for a reply's own fields
RECORD = 768 * KIB
DOCUMENT = 512 * KIB  # a `define` or `catalog` body
REQUEST = 64 * KIB
REASON = KIB
SELECTOR = 8 * KIB
FLEET_FILE = 4 * MESSAGE  # of TOML
WORD = 128  # an id, or a label's key or value
GROUP = 256  # the name of an identity provider's group
USAGE = 60 * KIB  # so that a turn's end always fits a request
BATCH = 64
LABELS = 32
GROUPS = 8  # that `usage` groups by
REPORT = 128  # items
TOTALS = 64  # of one turn's spend, in one command
FALLBACKS = 8  # of one model
NESTING = 8  # of free-form JSON, such as a turn's usage
DURATION = 100 * 365 * 86400  # seconds
SERVICE_TIMEOUT = 5.0  # seconds that the service spends on one request at most
LEASE = 3600  # seconds; also how far back a new replica reads to find the open turns

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


def check_size(field: str, size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        message = f"{field} has {size:,} {unit}; the limit is {limit:,}"
        raise ChangeError("too_large", message, field=field)


def check_text(field: str, text: str | None, limit: int) -> None:
    if text and 4 * len(text) > limit:  # a character has four bytes at most
        check_size(field, len(text.encode(errors="replace")), limit)


def check_prose(field: str, text: str | None, limit: int) -> None:
    """Checks text for people, which other programs print as it is. It may have several lines."""
    check_text(field, text, limit)
    if text and (found := _CONTROL.search(text)):
        message = f"{field} has the control character U+{ord(found[0]):04X}; take it out"
        raise ChangeError("bad_request", message, field=field)


def check_finite(field: str, number: float | None) -> None:
    """Refuses NaN and infinity, which JSON would send as null, meaning "left out"."""
    if isinstance(number, float) and not isfinite(number):
        raise ChangeError("bad_request", f"{field} is {number}, which is no number", field=field)


def check_labels(labels: Mapping[str, str] | None) -> None:
    if labels and not isinstance(labels, Mapping):
        raise ChangeError("bad_request", "labels map keys to values", field="labels")
    if labels:
        check_size("labels", len(labels), LABELS, "entries")
        for key, value in labels.items():
            if not key or not isinstance(value, str):
                message = "a label is a key that is not empty and a value that is text"
                raise ChangeError("bad_request", message, field="labels")
            check_text("labels", key, WORD)
            check_text("labels", value, WORD)
