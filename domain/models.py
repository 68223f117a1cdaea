"""The checks on a model descriptor."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from ..events.errors import listed
from ..events.model import EFFORTS, LOOPBACK, Model

KNOWN_EFFORTS = f"the efforts are {listed(EFFORTS)}"
IDENTIFIER_RULE = "1 to 128 bytes with no /, \\, :, control character or whitespace"

_AUTHORITY = re.compile(r"(\[[^\[\]@ ]+\]|[^\[\]@ %<>^`{|}\"]+)(:[0-9]*)?")


class Fault(NamedTuple):
    field: str
    why: str  # never quotes the value, since a refused URL may hold a key

    def __str__(self) -> str:
        return f"{self.field} {self.why}"

    @property
    def of_effort(self) -> bool:
        return self.field in ("sampling.effort", "efforts")


def model_fault(model: Model) -> Fault | None:
    """The first rule that the model breaks."""
    caps, limits = model.caps, model.limits
    if not model.name:
        return Fault("name", "is empty")
    if caps.structured_output_with_tools and not (caps.tools and caps.structured_output):
        return Fault("caps.structured_output_with_tools", "needs tools and structured_output")
    if caps.thinking_dialect not in ("", "adaptive", "budget"):
        return Fault("caps.thinking_dialect", "is neither adaptive nor budget")
    if caps.thinking_dialect and not caps.thinking:
        return Fault("caps.thinking_dialect", "needs thinking")
    for field in ("max_input_tokens", "max_output_tokens"):
        if 0 < limits.window_tokens < getattr(limits, field):
            return Fault(f"limits.{field}", "exceeds window_tokens")
    if model.base_url and not is_endpoint(model.base_url, model.plain_http):
        why = "must be https, or http on localhost, with no user, password, query or fragment"
        if is_endpoint(model.base_url, plain_http=True):
            why = (
                "is http beyond localhost, so prompts travel in the clear; use https, "
                "or add plain_http = true"
            )
        return Fault("base_url", why)
    if not model.provider:
        return Fault("provider", "is empty")
    if model.sampling.effort not in EFFORTS:
        return Fault("sampling.effort", f"is unknown; {KNOWN_EFFORTS}")
    if model.efforts is not None and not 0 < len(model.efforts) == len(model.supported_efforts):
        return Fault("efforts", f"must list one or more efforts, each once; {KNOWN_EFFORTS}")
    return None


def is_endpoint(url: str, plain_http: bool = False) -> bool:
    # urlsplit drops tabs and line ends, and HTTP clients disagree on what a backslash means.
    if not url.isprintable() or url[:1] == " " or any(mark in url for mark in "?#\\"):
        return False
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        return False
    if not host or not _AUTHORITY.fullmatch(parts.netloc):
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and (plain_http or host in LOOPBACK))


def lacks_effort(name: str, supported: Sequence[str], effort: str) -> str:
    which = "the efforts" if len(supported) > 1 else "only the effort"
    return f"{name} supports {which} {listed(supported)}, not {effort}"


def is_control(character: str) -> bool:
    return unicodedata.category(character) == "Cc"


def is_blank(text: str) -> bool:
    # Python counts the four ASCII separators as whitespace; Unicode does not.
    return all(c.isspace() and c not in "\x1c\x1d\x1e\x1f" for c in text)


def is_identifier(text: str, *, inner_spaces: bool = False) -> bool:
    if not 1 <= len(text.encode()) <= 128 or text != text.strip():
        return False
    return not any(c in "/\\:" or is_control(c) or (c.isspace() and not inner_spaces) for c in text)
