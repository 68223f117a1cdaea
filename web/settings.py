"""What a web server is told when it starts."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from ..events.errors import ChangeError, quoted
from ..events.subjects import DEFAULT_PREFIX
from ..transport.endpoint import Endpoint


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: Endpoint  # only its address is used, and none of its credentials
    as_cell: Callable[[str], str]  # keeps a spreadsheet from running a user's text
    prefix: str = DEFAULT_PREFIX
    actor: str | None = None  # who the journal names where NATS checks no passwords
    public_url: str | None = None

    def __post_init__(self) -> None:
        if self.public_url is not None and not _is_origin(self.public_url):
            message = f"{quoted(self.public_url)} is no public URL; write https://host[:port]"
            raise ChangeError("bad_request", message, field="public_url")


def _is_origin(text: str) -> bool:
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.hostname) and url.path in ("", "/")
