"""NATS's address and our credentials. No error message or repr from here shows a secret."""

import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import SplitResult, unquote, urlsplit

from ..events.errors import ChangeError, quoted
from .environment import variable
from .nats_context import read_context, selected_context
from .tokens import SavedLogin, actor_in, read_token

DEFAULT_SERVER = "nats://127.0.0.1:4222"

VARIABLES = {
    "server": "NATS_URL",
    "context": "NATS_CONTEXT",
    "user": "NATS_USER",
    "password": "NATS_PASSWORD",
    "token": "NATS_TOKEN",
    "token_file": "NATS_TOKEN_FILE",
    "creds": "NATS_CREDS",
    "nkey": "NATS_NKEY",
    "tls_ca": "NATS_CA",
    "tls_cert": "NATS_CERT",
    "tls_key": "NATS_KEY",
}
_SEED = rb"SU[A-Z2-7]{56}"
_CREDS = rb"BEGIN NATS USER JWT-+\s+[\w.-]+\s.*BEGIN USER NKEY SEED-+\s+" + _SEED + rb"\s"


class ConnectionOptions(TypedDict, total=False):
    context: str | None  # of the `nats` command line tool
    user: str | None
    password: str | None
    token: str | Callable[[], str] | None  # a function is asked again at each reconnect
    token_file: str | Path | None  # read again at each reconnect
    creds: str | Path | None
    nkey: str | Path | None  # a file with the seed
    tls_ca: str | Path | None
    tls_cert: str | Path | None
    tls_key: str | Path | None
    tls_first: bool
    js_domain: str | None


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    server: str = field(default=DEFAULT_SERVER, repr=False)  # commas separate a cluster's nodes
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | Callable[[], str] | None = field(default=None, repr=False)
    creds: str | Path | None = None
    nkey: str | Path | None = None
    tls_ca: str | Path | None = None
    tls_cert: str | Path | None = None
    tls_key: str | Path | None = None
    tls_first: bool = False
    js_domain: str | None = None
    inbox_prefix: str | None = None

    @classmethod
    def find(cls, server: str | None = None, **options: Unpack[ConnectionOptions]) -> Self:
        """Builds an Endpoint from the options, then the environment, then a `nats` context.

        If none of them has a login, it is the one that `loopsteer login` saved for this server.
        """
        found: dict[str, Any] = {name: variable(v) for name, v in VARIABLES.items()}
        found = _given(found) | _given({"server": server, **options})
        # A server that is named explicitly must not get the selected context's secrets.
        if name := found.pop("context", None) or ("server" not in found and selected_context()):
            found = _given(read_context(name)) | found
        if (file := found.pop("token_file", None)) and not options.get("token"):
            found["token"] = partial(read_token, file)
        endpoint = cls(**found)
        if not endpoint.has_own_login and (saved := SavedLogin(endpoint.address)).read():
            return replace(endpoint, token=saved)
        return endpoint

    def with_only(self, user: str | None, password: str | None, token: str | None = None) -> Self:
        """Returns the same servers with this login, and with no other credential of ours."""
        urls = (url._replace(netloc=url.netloc.rpartition("@")[2]) for url in self._urls())
        return type(self)(
            server=",".join(url.geturl() for url in urls),
            user=user,
            password=password,
            token=token,
            tls_ca=self.tls_ca,
            tls_first=self.tls_first,
        )

    @property
    def address(self) -> str:
        """The hosts and ports, without credentials, for use in messages."""
        return ", ".join(url.netloc.rpartition("@")[2] for url in self._urls())

    @property
    def nodes(self) -> list[tuple[str, int]]:
        """Each server's host and port. Only a WebSocket URL can lack the port."""
        return [
            (url.hostname or "", url.port or (443 if url.scheme == "wss" else 80))
            for url in self._urls()
        ]

    @property
    def has_own_login(self) -> bool:
        """Whether the endpoint has credentials other than a saved sign-on."""
        token = self.token and not isinstance(self.token, SavedLogin)
        return bool(token or self.user or self.creds or self.nkey or self._urls()[0].username)

    @cached_property
    def login(self) -> str | None:
        """The NATS user's name or the actor that an identity token stands for, if there is one."""
        return self._user or actor_in(self.token() if callable(self.token) else self.token)

    @property
    def _user(self) -> str | None:
        url = self._urls()[0]
        in_url = unquote(url.username or "") if url.password is not None else None
        return in_url or self.user

    @property
    def is_websocket(self) -> bool:
        return self._urls()[0].scheme in ("ws", "wss")

    @property
    def jetstream_api(self) -> str:
        if self.js_domain and not re.fullmatch(r"[\w-]+", self.js_domain):
            message = (
                f"{quoted(self.js_domain)} is no JetStream domain: use letters, digits, _ and -"
            )
            raise ChangeError("bad_request", message, field="js_domain")
        return f"$JS.{self.js_domain}.API" if self.js_domain else "$JS.API"

    def connect_options(self) -> dict[str, Any]:
        """The keyword arguments for nats-py's `connect`."""
        urls = self._urls()
        if len({url.scheme.startswith("ws") for url in urls}) > 1:
            message = "the servers are WebSocket URLs, all of them or none"
            raise ChangeError("bad_request", message, field="server")
        options: dict[str, Any] = {
            "servers": [url.geturl() for url in urls],
            "tls": self._tls(),
            "tls_handshake_first": self.tls_first,
        }
        # Credentials outside the URL also work on the nodes that a cluster announces.
        if self._user:
            password = unquote(urls[0].password or "") or self.password
            options |= {"user": self._user, "password": password}
        if self.token:  # NATS may take 3 s to hear from its auth callout
            options |= {"token": self._token_or_empty, "connect_timeout": 4}
        if self.creds:
            _find_in(self.creds, _CREDS, "creds", "a user JWT and an nkey seed")
            options["user_credentials"] = str(self.creds)
        elif self.nkey:
            options["nkeys_seed_str"] = _find_in(self.nkey, _SEED, "nkey", "a user's nkey seed")
        return options

    def _token_or_empty(self) -> str:
        """The token, or "" on an error: raising would stop nats-py's reconnecting for good."""
        with suppress(Exception):
            return self.token() if callable(self.token) else self.token or ""
        return ""

    def _urls(self) -> list[SplitResult]:
        return [_url(server.strip()) for server in self.server.split(",")]

    def _tls(self) -> ssl.SSLContext | None:
        if not (self.tls_ca or self.tls_cert):
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            message = (
                f"cannot load the TLS files ({error.strerror}); check their paths, "
                "and that they are PEM"
            )
            raise ChangeError("bad_request", message, field="tls") from None
        return context


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Drops empty options, and the CR that a value from a Windows `.env` file ends in."""
    clean = {n: v.strip("\r\n") if isinstance(v, str) else v for n, v in options.items()}
    return {name: value for name, value in clean.items() if value}


def _url(server: str) -> SplitResult:
    try:
        url = urlsplit(server if "://" in server else f"nats://{server}")
        port = url.port
    except ValueError:
        url = None
    websocket = url and url.scheme in ("ws", "wss")  # which a proxy may serve under a path
    if (
        not url
        or not url.hostname
        or not (websocket or (url.scheme in ("nats", "tls") and not url.path.strip("/")))
        or "@" in url.path
        or url.query
        or url.fragment
    ):
        message = "the server is no NATS URL; write nats://host:4222, and percent-encode a password"
        raise ChangeError("bad_request", message, field="server")
    return url if port or websocket else url._replace(netloc=f"{url.netloc.removesuffix(':')}:4222")


def _find_in(path: str | Path, pattern: bytes, field: str, needed: str) -> str:
    """Returns the pattern's match in a credentials file. nats-py's error would name no file."""
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        message = f"cannot read the credentials file {path}: {error.strerror}"
        raise ChangeError("bad_request", message, field=field) from None
    if not (found := re.search(pattern, text, re.DOTALL)):
        message = f"{path} is no NATS credentials file: it needs {needed}"
        raise ChangeError("bad_request", message, field=field)
    return found[0].decode(errors="replace")
