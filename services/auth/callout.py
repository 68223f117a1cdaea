"""Answers NATS when it asks whether a connection may log in, and with which permissions."""

import asyncio
import hmac
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
from cachetools import TTLCache
from nats.aio.msg import Msg
from prometheus_client import CollectorRegistry, Counter

from ...events.commands import SignOn
from ...events.errors import ChangeError, LoopsteerError, Unavailable, quoted
from ...events.record import encode
from ...events.subjects import Subjects, identity_for
from ...events.team import AUTH
from ...transport.link import Link, NoAnswer, NotSent, inbox_of
from ...transport.tokens import claims_of
from ..telemetry.logs import log
from .issuers import Holder, Issuer, holder_of
from .signing import Signer

_REQUESTS = "$SYS.REQ.USER.AUTH"
_WITHIN = 2.5  # seconds. The shipped NATS waits for 3.
_CHECK_EVERY = 10.0  # seconds between asking whether the provider is there
_NOT_STATIC_FOR = 10  # seconds for which we remember that a name is no static login's


class Grant(NamedTuple):
    user: str
    publish: Sequence[str]
    subscribe: Sequence[str] = ()
    expires: int = 0  # NATS then closes the connection. 0 is never.


@dataclass
class Callout:
    link: Link
    subjects: Subjects
    signer: Signer
    issuers: Sequence[Issuer]  # the first is that of people
    audiences: Sequence[str]
    account: str  # into which it logs everyone
    metrics: CollectorRegistry = field(default_factory=CollectorRegistry)

    def __post_init__(self) -> None:
        self._problem: str | None = "it is starting"
        self._to_service: Link | None = None
        self._not_static: TTLCache[str, bool] = TTLCache(65_536, _NOT_STATIC_FOR)
        self._answering: set[asyncio.Task[None]] = set()
        self._logins = Counter("loopsteer_logins", "Answered", ["outcome"], registry=self.metrics)

    def not_ready(self) -> str | None:
        return self._problem if self.link.nats.is_connected else "it is not connected to NATS"

    async def run(self) -> None:
        await self.link.nats.subscribe(_REQUESTS, "loopsteer", self._on_request)
        await self.link.nats.flush()
        try:
            async with self._logged_in(AUTH) as self._to_service:
                while not (self.link.closed.is_set() or self._to_service.closed.is_set()):
                    await self._check_provider()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.link.closed.wait(), _CHECK_EVERY)
        except ChangeError as error:
            message = (
                f"NATS does not take this callout's answers ({error}). Its auth_callout needs the "
                f"issuer {self.signer.public_key}, and there must be an account {self.account}"
            )
            raise ChangeError("cannot_serve", message) from None
        raise Unavailable("unavailable", self.link.why_closed)

    async def _check_provider(self) -> None:
        before = self._problem
        try:
            await asyncio.to_thread(self.issuers[0].signing_keys)
            self._problem = None
        except ChangeError as error:
            self._problem = str(error)
        if before and not self._problem:
            log.info("ready")
        elif self._problem != before:
            log.error("the provider is out of reach", detail=self._problem)

    async def _on_request(self, message: Msg) -> None:
        self._answering.add(task := asyncio.create_task(self._answer(message)))
        task.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg) -> None:
        request = claims_of(message.data.decode())["nats"]
        try:
            async with asyncio.timeout(_WITHIN):
                grant = await self._grant(request["connect_opts"])
            answer = {"jwt": self._user_jwt(request["user_nkey"], grant)}
        except (LoopsteerError, TimeoutError) as error:
            why = str(error) or "the provider or the service did not answer in time"
            log.info("login refused", detail=why, host=request["client_info"].get("host"))
            answer = {"error": why}
        self._logins.labels("granted" if "jwt" in answer else "refused").inc()
        said = {"type": "authorization_response", "version": 2, **answer}
        response = self.signer.signed(
            sub=request["user_nkey"], aud=request["server_id"]["id"], nats=said
        )
        self.link.publish(message.reply, response.encode())

    async def _grant(self, given: dict[str, Any]) -> Grant:
        user, prefix = given.get("user", ""), self.subjects.prefix
        password = given.get("pass", "").encode(errors="replace")
        if hmac.compare_digest(password, self.signer.password_for(user).encode()):
            return Grant(user, [f"{prefix}.cmd.{SignOn.verb}.*.{AUTH}"] * (user == AUTH))
        if user or not (token := given.get("auth_token")):
            why = f"{quoted(user)} is not in auth_users" if user else "it has no token"
            raise ChangeError("forbidden", why)
        holder = await asyncio.to_thread(holder_of, token, self.issuers, self.audiences)
        await self._require_not_static(holder.actor)
        if holder.groups is not None:
            await self._report_groups(holder, holder.groups)
        publish = f"{prefix}.cmd.*.*.{holder.actor}", f"{prefix}.query.>"
        expires = int(holder.expires_at.timestamp())
        return Grant(holder.actor, publish, [self.subjects.events()], expires)

    async def _require_not_static(self, actor: str) -> None:
        """Refuses the name of a static user, found by trying to log in under it.

        NATS asks us about that login, and we accept it, unless NATS has such a user of its own.
        """
        if actor not in self._not_static:
            try:
                async with self._logged_in(actor):
                    self._not_static[actor] = True
            except ChangeError as error:
                if error.kind == "forbidden":
                    error.message = f"{actor} is a static login, so no token may stand for it"
                raise

    async def _report_groups(self, holder: Holder, groups: tuple[str, ...]) -> None:
        """Stores a token's groups before its login, so that a removed group cannot linger."""
        actor, _, issued_at, expires_at = holder
        command = SignOn(actor=actor, groups=groups, issued_at=issued_at, expires_at=expires_at)
        subject = self.subjects.command(command.verb, identity_for(actor), AUTH)
        reply = {"error": {"message": "the service does not answer"}}
        if self._to_service:
            with suppress(NotSent, NoAnswer):
                answer = await self._to_service.request(subject, encode(command), _WITHIN)
                reply = msgspec.json.decode(answer)
        if error := reply.get("error"):
            why = f"the groups of {holder.actor} were not stored: {error['message']}"
            raise Unavailable("unavailable", why)

    def _logged_in(self, user: str) -> AbstractAsyncContextManager[Link]:
        ours = self.link.endpoint
        endpoint = ours.with_only(user, self.signer.password_for(user))
        return Link.open(
            replace(endpoint, tls_cert=ours.tls_cert, tls_key=ours.tls_key), quiet=True
        )

    def _user_jwt(self, nkey: str, grant: Grant) -> str:
        rights = {
            "pub": {"allow": grant.publish} if grant.publish else {"deny": [">"]},
            "sub": {"allow": [f"{inbox_of(grant.user)}.>", *grant.subscribe]},
        }
        unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
        user = {"type": "user", "version": 2, **rights, **unlimited}
        return self.signer.signed(
            sub=nkey, aud=self.account, name=grant.user, exp=grant.expires, nats=user
        )
