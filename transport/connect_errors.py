"""Explains why NATS turned a connection down, and what would mend that."""

import ssl

import nats.errors

from ..events.errors import ChangeError, Unavailable
from .endpoint import Endpoint
from .nats_internals import NatsClient
from .tokens import why_refused

_LIMITS = {
    "maximum subscriptions": "max_subscriptions",
    "maximum payload": "max_payload",
    "maximum account active connections": "max_connections",
    "maximum connections": "max_connections",
}


def limit_named(message: str) -> str | None:
    """Returns the setting of the NATS account that an error's message blames, if any."""
    return next((name for words, name in _LIMITS.items() if words in message.lower()), None)


def cannot_connect(error: Exception, endpoint: Endpoint, client: NatsClient) -> ChangeError:
    address, token = endpoint.address, endpoint.token
    if limit := limit_named(str(error)):
        return Unavailable("unavailable", f"NATS at {address} is at its limit {limit}")
    # A server that turns us away may close the socket before we have read why.
    hung_up = isinstance(error, ConnectionResetError | BrokenPipeError | nats.errors.Error)
    if client.server_requires("auth") and not (endpoint.has_own_login or token):
        hung_up = hung_up or isinstance(error, TimeoutError)  # its auth callout may be down
    if "authorization" in str(error).lower() or (hung_up and client.server_requires("auth")):
        hint = "check --creds, --nkey, NATS_TOKEN, or --user and NATS_PASSWORD"
        if token and endpoint.login:
            hint = why_refused(token() if callable(token) else token)
        elif not endpoint.has_own_login:
            hint += ", or run `loopsteer login`"
        return ChangeError("forbidden", f"NATS at {address} refused the login; {hint}")
    tls = isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError)
    if tls or (hung_up and client.server_requires("tls")):
        why = getattr(error, "reason", None) or "the server does not take our settings"
        hint = "check --tls-ca, --tls-cert, --tls-key and --tls-first"
        return Unavailable("unavailable", f"TLS with {address} failed ({why}); {hint}")
    hint = "run `loopsteer dev`, or set --server or NATS_URL"
    if isinstance(error, TimeoutError) or "expecting INFO" in str(error):
        hint = "check --server, and pass --tls-first if it sends no greeting without TLS"
    return Unavailable("unavailable", f"no NATS server answers at {address}; {hint}")
