"""Browser sessions. The cookie is a random token, and the credentials stay in this process."""

import asyncio
import hmac
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import Response

from ...events.errors import ChangeError
from ...transport.tokens import is_expiring
from ..logins import Credentials

if TYPE_CHECKING:
    from ...transport.openid import OpenIdClient, Visit

_COOKIE = "loopsteer_session"
_MOST, _LIFETIME, _SIGNS_ON_WITHIN = 4096, 12 * 3600, 600


@dataclass
class _Session:
    credentials: Credentials
    refresh_token: str | None = field(repr=False)
    renewing: asyncio.Lock = field(default_factory=asyncio.Lock)  # a refresh token is good once


class Sessions:
    def __init__(self, openid: "OpenIdClient | None") -> None:
        self.openid = openid
        # The browsers that are away at the provider, and the page that each then wants.
        self._away: TTLCache[str, tuple[Visit, str]] = TTLCache(_MOST, _SIGNS_ON_WITHIN)
        self._open: TTLCache[str, _Session] = TTLCache(_MOST, _LIFETIME)

    def credentials(self, request: Request) -> Credentials | None:
        session = self._open.get(_token(request))
        return session.credentials if session else None

    async def renew(self, request: Request) -> None:
        """Asks the provider for a new token if this browser's is about to expire."""
        if (session := self._open.get(_token(request))) and self.openid:
            async with session.renewing:
                old, refresh_token = session.credentials.token, session.refresh_token
                if old and refresh_token and is_expiring(old):
                    session.refresh_token = None
                    with suppress(ChangeError):  # the session then ends with its token
                        new = await asyncio.to_thread(self.openid.renewed, refresh_token)
                        session.credentials = Credentials.of_token(new.id_token)
                        session.refresh_token = new.refresh_token

    def leave_for(self, request: Request, visit: "Visit", then: str) -> None:
        self._away[_token(request)] = visit, then

    def come_back(self, request: Request) -> tuple["Visit", str]:
        if (away := self._away.pop(_token(request), None)) is None:
            raise ChangeError("forbidden", "this browser began no sign-on here lately; try again")
        return away

    def begin(
        self, request: Request, credentials: Credentials, refresh_token: str | None = None
    ) -> None:
        """Logs a browser in under a new token, to prevent session fixation."""
        self.end(request)
        self._open[_token(request)] = _Session(credentials, refresh_token)

    def end(self, request: Request) -> None:
        self._open.pop(_token(request), None)
        request.state.token = secrets.token_urlsafe()

    def form_token(self, request: Request) -> str:
        """Only the cookie's holder can know it. It has no other key, so it outlives a restart."""
        return hmac.new(_token(request).encode(), b"form", "sha256").hexdigest()

    def check_form(self, request: Request, given: str) -> None:
        if not hmac.compare_digest(given.encode(), self.form_token(request).encode()):
            message = "this form is from an earlier login, or not ours; go back and send it again"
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
