"""Which key may go to an endpoint. The environment's credentials belong to one URL alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlsplit

from ...transport.environment import variable

_USUAL_PORTS = {"https": ":443", "http": ":80"}


def same_endpoint(url: str, other: str) -> bool:
    return canonical(url) == canonical(other)


@dataclass(frozen=True)
class Environment:
    """The variables that one provider's SDK reads."""

    home: str  # the provider's own endpoint, if it has one
    key_variable: str
    url_variable: str
    header_variables: Mapping[str, str] = field(default_factory=dict)  # by header
    custom_headers_variable: str = ""
    covers_paths_below: bool = False

    @property
    def url(self) -> str:
        """The endpoint that the variables are for, without any credentials in its URL."""
        return canonical(variable(self.url_variable) or self.home)

    @property
    def headers(self) -> dict[str, str]:
        lines = variable(self.custom_headers_variable).split("\n")
        named = {name: variable(each) for name, each in self.header_variables.items()}
        custom = (line.split(":", 1) for line in lines if ":" in line)
        return {name: value for name, value in named.items() if value} | {
            name.strip(): value.strip() for name, value in custom
        }

    def is_for(self, url: str) -> bool:
        url, own = canonical(url), self.url
        return url == own or (self.covers_paths_below and url.startswith(f"{own}/"))

    def key_for(self, url: str) -> str | None:
        return variable(self.key_variable) if self.is_for(url) else None


@lru_cache(1024)
def canonical(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_USUAL_PORTS.get(parts.scheme, ""))
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
