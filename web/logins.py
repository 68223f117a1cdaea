"""One NATS connection for each user, so that NATS decides who may do what."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request

from ..client import Steer, connect
from ..events.errors import ChangeError, Unavailable
from ..events.subjects import ACTOR
from ..transport.endpoint import Endpoint
from .statuses import NotLoggedIn
from .throttle import Throttle

MOST_LOGINS = 256
_IDLE = 600  # seconds after which an unused connection may be closed
_TIMEOUT, _NO_SERVICE_TIMEOUT = 10.0, 1.0


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str = field(repr=False)


class Login:
    def __init__(self, steer: Steer, stack: AsyncExitStack) -> None:
        self.steer = steer
        self.close = stack.aclose
        self.requests = self.streams = 0  # under way
        self.used_at = monotonic()
        # Caches for this user's pages. They are per user, since NATS permissions differ.
        self.answers: TTLCache[Hashable, asyncio.Future[Any]] = TTLCache(64, 1)
        self.costly_answers: TTLCache[Hashable, asyncio.Future[Any]] = TTLCache(64, 5)
        self.known: TTLCache[Hashable, Any] = TTLCache(256, 60)


class Logins:
    def __init__(self, endpoint: Endpoint, prefix: str, actor: str | None) -> None:
        """Uses none of the endpoint's credentials. `actor` names those who need no login."""
        self.anyone: Login | None = None  # where NATS checks no passwords
        self.closing = asyncio.Event()
        self._endpoint, self._prefix, self._actor = endpoint, prefix, actor
        self._open: dict[Credentials, Login] = {}
        self._opening = asyncio.Lock()  # so that the throttle counts parallel guesses too
        self._throttle = Throttle()

    async def try_anonymous(self) -> None:
        """Finds out whether NATS checks passwords, by connecting without one."""
        self.anyone = await self._connect(None, None)

    @property
    def streams(self) -> int:
        return sum(login.streams for login in self._all())

    async def aclose(self) -> None:
        await asyncio.gather(*(login.close() for login in self._all()))

    @asynccontextmanager
    async def use(
        self, credentials: Credentials | None, guessed_from: str | None = None
    ) -> AsyncIterator[Login]:
        """Yields a user's connection. `guessed_from` is the address to throttle, if any."""
        login = self.anyone or await self._find(credentials, guessed_from)
        login.requests += 1
        try:
            yield login
        finally:
            login.requests -= 1
            login.used_at = monotonic()

    def _all(self) -> list[Login]:
        return [self.anyone] if self.anyone else [*self._open.values()]

    async def _find(self, credentials: Credentials | None, address: str | None) -> Login:
        if credentials is None:
            raise NotLoggedIn("forbidden", "log in as a NATS user; a program sends Basic auth")
        if not (ACTOR.fullmatch(credentials.user) and 0 < len(credentials.password) <= 1024):
            raise _refused()
        if login := self._held(credentials, address):
            return login
        async with self._opening:
            if login := self._held(credentials, address):
                return login
            await self._make_room(credentials)
            if not (login := await self._connect(credentials.user, credentials.password)):
                if address:
                    self._throttle.failed(address, credentials.user, credentials.password)
                raise _refused()
            if not login.steer.authenticated:
                await login.close()
                message = "NATS no longer checks passwords; restart `loopsteer web`"
                raise Unavailable("unavailable", message)
            self._open[credentials] = login
            return login

    def _held(self, credentials: Credentials, address: str | None) -> Login | None:
        if address:  # throttle first, or a paused guesser would learn that a guess is right
            self._throttle.check(address, credentials.user, credentials.password)
        login = self._open.get(credentials)
        return login if login and login.steer.authenticated else None

    async def _make_room(self, newcomer: Credentials) -> None:
        for credentials, login in sorted(self._open.items(), key=lambda item: item[1].used_at):
            spare = len(self._open) >= MOST_LOGINS or monotonic() - login.used_at > _IDLE
            if credentials == newcomer or (spare and not login.requests):
                await self._open.pop(credentials).close()
        if len(self._open) >= MOST_LOGINS:
            raise Unavailable("overloaded", f"{MOST_LOGINS} users are busy here; try again shortly")

    async def _connect(self, user: str | None, password: str | None) -> Login | None:
        """Returns None if NATS refuses the login."""
        connecting = connect(
            self._endpoint.with_only(user, password),
            actor=user or self._actor,
            prefix=self._prefix,
            timeout=_TIMEOUT,
            no_service_timeout=_NO_SERVICE_TIMEOUT,
        )
        try:
            stack = AsyncExitStack()
            return Login(await stack.enter_async_context(connecting), stack)
        except ChangeError as error:
            if error.kind == "forbidden":
                return None
            raise


def login_of(request: Request) -> AbstractAsyncContextManager[Login]:
    """Logs a program in by Basic auth. Cookies are ignored, so no page can act through the API."""
    logins: Logins = request.app.state.logins
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    credentials = None
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(encoded, validate=True).decode().partition(":")
            credentials = Credentials(user, password)
    return logins.use(credentials, request.client.host if request.client else "unknown")


def _refused() -> NotLoggedIn:
    return NotLoggedIn("forbidden", "NATS refused this login; check the user and the password")
