"""Where NATS is, and how to prove who we are. No secret leaves here in a message or a repr."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from ..events.errors import ChangeError

DEFAULT_SERVER = "nats://127.0.0.1:4222"

LOGIN_VARIABLES = ("NATS_CREDS", "NATS_USER", "NATS_PASSWORD", "NATS_CA", "NATS_CERT", "NATS_KEY")
_CREDS = re.compile(
    rb"BEGIN NATS USER JWT-+\s+[\w.-]+\s.*BEGIN USER NKEY SEED-+\s+SU[A-Z2-7]{56}\s", re.DOTALL
)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """Whatever is None is read from the environment, as the `nats` command line tool does."""

    server: str | None = field(default=None, repr=False)  # NATS_URL; commas separate a cluster's
    creds: str | Path | None = None  # NATS_CREDS
    user: str | None = None  # NATS_USER
    password: str | None = field(default=None, repr=False)  # NATS_PASSWORD
    tls_ca: str | Path | None = None  # NATS_CA
    tls_cert: str | Path | None = None  # NATS_CERT
    tls_key: str | Path | None = None  # NATS_KEY

    @property
    def address(self) -> str:
        """For messages: hosts and ports alone."""
        return ", ".join(url.netloc.rpartition("@")[2] for url in self._urls())

    @property
    def login(self) -> str | None:
        """The NATS user's name, if there is one."""
        url = self._urls()[0]
        in_url = unquote(url.username or "") if url.password is not None else None
        return in_url or _given(self.user, "NATS_USER")

    def connect_options(self) -> dict[str, Any]:
        urls = self._urls()
        options: dict[str, Any] = {"servers": [url.geturl() for url in urls], "tls": self._tls()}
        # Given apart from the URL, they also work on the nodes that a cluster announces.
        if self.login:
            password = unquote(urls[0].password or "") or _given(self.password, "NATS_PASSWORD")
            options |= {"user": self.login, "password": password}
        if creds := _given(self.creds, "NATS_CREDS"):
            _check_creds(creds)
            options["user_credentials"] = creds
        return options

    def _urls(self) -> list[SplitResult]:
        servers = (_given(self.server, "NATS_URL") or DEFAULT_SERVER).split(",")
        return [_url(server.strip()) for server in servers]

    def _tls(self) -> ssl.SSLContext | None:
        ca, cert = _given(self.tls_ca, "NATS_CA"), _given(self.tls_cert, "NATS_CERT")
        if not (ca or cert):
            return None
        try:
            context = ssl.create_default_context(cafile=ca)
            if cert:
                context.load_cert_chain(cert, _given(self.tls_key, "NATS_KEY"))
        except OSError as error:
            message = (
                f"cannot load the TLS files ({error.strerror}); check their paths, "
                "and that they are PEM"
            )
            raise ChangeError("bad_request", message, field="tls") from None
        return context


def _given(value: str | Path | None, variable: str) -> str | None:
    return str(value) if value else os.environ.get(variable) or None


def _url(server: str) -> SplitResult:
    try:
        url = urlsplit(server if "://" in server else f"nats://{server}")
        port = url.port
    except ValueError:
        url = None
    if (
        not url
        or not url.hostname
        or url.scheme not in ("nats", "tls")
        or url.path.strip("/")
        or url.query
        or url.fragment
    ):
        message = "the server is no NATS URL; write nats://host:4222, and percent-encode a password"
        raise ChangeError("bad_request", message, field="server")
    return url if port else url._replace(netloc=f"{url.netloc.removesuffix(':')}:4222")


def _check_creds(path: str) -> None:
    """nats-py finds out too late, and in words that do not name the file."""
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        message = f"cannot read the credentials file {path}: {error.strerror}"
        raise ChangeError("bad_request", message, field="creds") from None
    if not _CREDS.search(text):
        message = f"{path} is no NATS credentials file: it needs a user JWT and an nkey seed"
        raise ChangeError("bad_request", message, field="creds")
