"""HTTP Basic authentication, for programs."""

from base64 import b64decode
from contextlib import AbstractAsyncContextManager, suppress

from starlette.requests import Request

from ..logins import Credentials, Login, Logins


def login_of(request: Request) -> AbstractAsyncContextManager[Login]:
    """Logs a request in by its header. Cookies are ignored, so no page can act through the API."""
    logins: Logins = request.app.state.logins
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    credentials = None
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(encoded, validate=True).decode().partition(":")
            credentials = Credentials(user, password)
    return logins.use(credentials, request.client.host if request.client else "unknown")
