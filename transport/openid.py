"""Asks an OpenID Connect provider for a person's identity token. Every call here blocks."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session

from ..events.errors import ChangeError, Unavailable, quoted
from ..events.model import LOOPBACK
from .environment import variable

TIMEOUT = 5  # seconds
_SCOPES = "email", "profile", "groups", "offline_access"  # asked for if the provider has them
_DEVICE = "urn:ietf:params:oauth:grant-type:device_code"


class Tokens(NamedTuple):
    id_token: str
    refresh_token: str | None


class Visit(NamedTuple):
    """A browser's redirect to the provider, and the secrets that its callback must match."""

    url: str
    redirect_uri: str
    state: str
    verifier: str


def check_issuer(issuer: str) -> str:
    url = urlsplit(issuer := issuer.strip())
    if not (url.scheme == "https" or (url.scheme == "http" and url.hostname in LOOPBACK)):
        message = f"{quoted(issuer)} is no issuer; write the provider's URL, with https://"
        raise ChangeError("bad_request", message, field="issuer")
    return issuer


def discover(issuer: str) -> dict[str, Any]:
    """Fetches the provider's metadata. A slash at the end of `issuer` does not matter."""
    with _translating_errors(issuer):
        reply = requests.get(
            f"{issuer.rstrip('/')}/.well-known/openid-configuration", timeout=TIMEOUT
        )
        reply.raise_for_status()
        described: dict[str, Any] = reply.json()
        if described["issuer"].rstrip("/") != issuer.rstrip("/"):
            message = (
                f"the provider at {issuer} calls itself {quoted(described['issuer'])}; give that"
            )
            raise ChangeError("bad_request", message, field="issuer")
    return described


class OpenIdClient:
    """Raises `forbidden` if the provider refuses, and Unavailable if it gives no proper answer."""

    def __init__(self, issuer: str, client_id: str) -> None:
        self.issuer, self.client_id = check_issuer(issuer), client_id.strip()

    @cached_property
    def provider(self) -> dict[str, Any]:
        return discover(self.issuer)

    @property
    def has_device_flow(self) -> bool:
        return "device_authorization_endpoint" in self.provider

    def begin(self, redirect_uri: str) -> Visit:
        """Starts an authorization code flow. Send the browser to the result's `url`."""
        verifier = secrets.token_urlsafe(48)
        with self._session(redirect_uri=redirect_uri, code_challenge_method="S256") as session:
            url, state = session.create_authorization_url(
                self.provider["authorization_endpoint"], code_verifier=verifier
            )
        return Visit(url, redirect_uri, state, verifier)

    def finish(self, visit: Visit, returned: Mapping[str, str]) -> Tokens:
        """Exchanges the code for tokens. `returned` is the query of the browser's callback."""
        if returned.get("state") != visit.state:
            raise ChangeError("forbidden", "this is not the sign-on that was begun here; try again")
        if "code" not in returned:
            raise _refused(returned.get("error"), returned.get("error_description"))
        with self._session(redirect_uri=visit.redirect_uri) as session:
            url, code = self.provider["token_endpoint"], returned["code"]
            return _tokens(session.fetch_token(url, code=code, code_verifier=visit.verifier))

    def by_device(self, show: Callable[[str, str], None]) -> Tokens:
        """Shows an address and a code, and waits until the person has confirmed that code there."""
        with self._session() as session:
            device = requests.post(
                self.provider["device_authorization_endpoint"],
                {"client_id": self.client_id, "scope": session.scope},
                auth=(self.client_id, session.client_secret) if session.client_secret else None,
                timeout=TIMEOUT,
            ).json()
            if "error" in device:
                raise _refused(device["error"], "if this client has no device flow, pass --browser")
            address = device.get("verification_uri_complete") or device["verification_uri"]
            show(address, device["user_code"])
            pause, asked = device.get("interval", 5), {"device_code": device["device_code"]}
            while True:  # until the provider says that the code has expired
                time.sleep(pause)
                try:
                    url = self.provider["token_endpoint"]
                    return _tokens(session.fetch_token(url, grant_type=_DEVICE, **asked))
                except AuthlibBaseError as error:
                    if error.error not in ("authorization_pending", "slow_down"):
                        raise
                    pause += 5 * (error.error == "slow_down")

    def renewed(self, refresh_token: str) -> Tokens:
        with self._session() as session:
            session.scope = None  # a scope that was not granted would be refused
            return _tokens(session.refresh_token(self.provider["token_endpoint"], refresh_token))

    def revoke(self, refresh_token: str) -> None:
        """Makes a refresh token useless, if the provider has an endpoint for that."""
        if url := self.provider.get("revocation_endpoint"):
            with self._session() as session:
                session.revoke_token(url, refresh_token, "refresh_token").raise_for_status()

    @contextmanager
    def _session(self, **options: Any) -> Iterator[OAuth2Session]:
        known = self.provider.get("scopes_supported", ["email"])
        scope = " ".join(["openid", *(it for it in _SCOPES if it in known)])
        secret = variable("LOOPSTEER_CLIENT_SECRET") or None
        session = OAuth2Session(
            self.client_id, secret, scope=scope, default_timeout=TIMEOUT, **options
        )
        with _translating_errors(self.issuer), session:
            yield session


@contextmanager
def _translating_errors(issuer: str) -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        raise _refused(error.error, error.description) from None
    except (requests.RequestException, KeyError, TypeError) as error:
        message = f"no OpenID provider answers properly at {issuer} ({type(error).__name__})"
        raise Unavailable("unavailable", message) from None


def _tokens(given: Mapping[str, Any]) -> Tokens:
    if "id_token" not in given:
        raise _refused("no id_token", "allow this client the scope openid")
    return Tokens(given["id_token"], given.get("refresh_token"))


def _refused(error: str | None, description: str | None) -> ChangeError:
    why = "; ".join(text[:200] for text in (error, description) if text)
    return ChangeError("forbidden", f"the identity provider refused the sign-on: {why}")
