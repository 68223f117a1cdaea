"""Which key may go to an endpoint. The environment's credentials belong to one URL alone."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

_USUAL_PORTS = {"https": ":443", "http": ":80"}


def same_endpoint(url: str, other: str) -> bool:
    return _canonical(url) == _canonical(other)


@dataclass(frozen=True)
class Environment:
    """The variables that one provider's SDK reads."""

    home: str  # the provider's own endpoint
    key_variable: str
    url_variable: str

    @property
    def url(self) -> str:
        """The endpoint that they are meant for, in a form that holds no secret."""
        return _canonical(os.environ.get(self.url_variable, "").strip() or self.home)

    def is_for(self, url: str) -> bool:
        return _canonical(url) == self.url

    def key_for(self, url: str) -> str | None:
        return os.environ.get(self.key_variable) if self.is_for(url) else None


OPENAI = Environment("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL")
ANTHROPIC = Environment("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")


def _canonical(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_USUAL_PORTS.get(parts.scheme, ""))
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
