"""Browser sessions. The cookie is a random token, and the password stays in this process."""

import hmac
import secrets

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import Response

from ...events.errors import ChangeError
from ..logins import Credentials

_COOKIE = "loopsteer_session"
_MOST, _LIFETIME = 4096, 12 * 3600


class Sessions:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._credentials: TTLCache[str, Credentials] = TTLCache(_MOST, _LIFETIME)

    def credentials(self, request: Request) -> Credentials | None:
        return self._credentials.get(_token(request))

    def begin(self, request: Request, credentials: Credentials) -> None:
        """Logs a browser in under a new token, to prevent session fixation."""
        self.end(request)
        self._credentials[_token(request)] = credentials

    def end(self, request: Request) -> None:
        self._credentials.pop(_token(request), None)
        request.state.token = secrets.token_urlsafe()

    def form_token(self, request: Request) -> str:
        return hmac.new(self._key, _token(request).encode(), "sha256").hexdigest()

    def check_form(self, request: Request, given: str) -> None:
        if not hmac.compare_digest(given.encode(), self.form_token(request).encode()):
            message = "this form has expired, or is not ours; go back, reload, and send it again"
            raise ChangeError("forbidden", message)


def with_cookie(request: Request, response: Response) -> Response:
    if _token(request) != request.cookies.get(_COOKIE):
        secure = (request.app.state.public_url or "").startswith("https:")
        response.set_cookie(_COOKIE, _token(request), httponly=True, samesite="lax", secure=secure)
    return response


def _token(request: Request) -> str:
    if not hasattr(request.state, "token"):
        request.state.token = request.cookies.get(_COOKIE) or secrets.token_urlsafe()
    return str(request.state.token)
