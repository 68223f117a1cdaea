"""One NATS connection for each user, so that NATS decides who may do what."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import astuple, dataclass, field
from time import monotonic
from typing import Any, Self
from weakref import WeakValueDictionary

from cachetools import TTLCache
from starlette.requests import Request

from ..client import Steer, connect
from ..events.errors import ChangeError, Unavailable
from ..events.subjects import ACTOR
from ..transport.endpoint import Endpoint
from ..transport.tokens import actor_in, why_refused
from .statuses import NotLoggedIn
from .throttle import Throttle

MOST_LOGINS = 256
_IDLE = 600  # seconds after which an unused connection may be closed
_TIMEOUT, _NO_SERVICE_TIMEOUT = 10.0, 1.0


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str = field(default="", repr=False)
    token: str | None = field(default=None, repr=False)

    @classmethod
    def of_token(cls, token: str) -> Self:
        if (actor := actor_in(token)) is None:
            raise NotLoggedIn("forbidden", "a bearer token is a JWT from the identity provider")
        return cls(actor, token=token)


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
        # Passwords share one lock, so that the throttle counts parallel guesses too. A token has
        # its own, since it may wait for an auth callout that is down.
        self._opening: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self._throttle = Throttle()

    async def try_anonymous(self) -> None:
        """Finds out whether NATS checks passwords, by connecting without one."""
        self.anyone = await self._connect(None)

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
            raise NotLoggedIn("forbidden", "log in; a program sends Basic auth or a bearer token")
        if credentials.token:
            address = None  # a signature cannot be guessed, and a forged name must pause nobody
        elif not (ACTOR.fullmatch(credentials.user) and 0 < len(credentials.password) <= 1024):
            raise _refused(credentials)
        if login := self._held(credentials, address):
            return login
        async with self._opening.setdefault(credentials.token, asyncio.Lock()):
            if login := self._held(credentials, address):
                return login
            await self._make_room(credentials)
            if not (login := await self._connect(credentials)):
                if address:
                    self._throttle.failed(address, credentials.user, credentials.password)
                raise _refused(credentials)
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
            is_over = credentials.token and not login.steer.authenticated
            is_due = credentials == newcomer or ((spare or is_over) and not login.requests)
            if is_due and self._open.pop(credentials, None):
                await login.close()
        if len(self._open) >= MOST_LOGINS:
            raise Unavailable("overloaded", f"{MOST_LOGINS} users are busy here; try again shortly")

    async def _connect(self, credentials: Credentials | None) -> Login | None:
        """Returns None if NATS refuses the login."""
        user, password, token = astuple(credentials) if credentials else (None, None, None)
        connecting = connect(
            self._endpoint.with_only(None if token else user, password, token),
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
    """Logs a program in by its header. Cookies are ignored, so no page can act through the API."""
    logins: Logins = request.app.state.logins
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    credentials = None
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = b64decode(encoded, validate=True).decode().partition(":")
            credentials = Credentials(user, password)
    elif scheme.lower() == "bearer" and not logins.anyone:
        credentials = Credentials.of_token(encoded.strip())
    return logins.use(credentials, request.client.host if request.client else "unknown")


def _refused(credentials: Credentials) -> NotLoggedIn:
    why = why_refused(credentials.token) if credentials.token else "check the user and the password"
    return NotLoggedIn("forbidden", f"NATS refused this login; {why}")
