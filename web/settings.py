"""What a web server is told when it starts."""

from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from ..events.errors import ChangeError, quoted
from ..events.subjects import DEFAULT_PREFIX
from ..transport.endpoint import Endpoint


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint  # only its address is used, and none of its credentials
    prefix: str = DEFAULT_PREFIX
    actor: str | None = None  # who the journal names where NATS checks no passwords
    public_url: str | None = None

    def __post_init__(self) -> None:
        if self.public_url is not None:
            object.__setattr__(self, "public_url", _origin(self.public_url))


def _origin(public_url: str) -> str:
    """Returns the origin as a browser sends it: lower-case ASCII, no default port, no slash."""
    with suppress(ValueError):
        url = URL(public_url.strip())
        if url.scheme in ("http", "https") and url.host and url.path == "/":
            return str(url.origin())
    message = f"{quoted(public_url)} is no public URL; write https://host[:port]"
    raise ChangeError("bad_request", message, field="public_url")
