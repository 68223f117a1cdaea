"""A receiver that gets each record as it is stored, which is a CloudEvent, with a signature."""

import asyncio
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import aiohttp
from standardwebhooks.webhooks import Webhook

from ...events.errors import ChangeError
from ...events.record import CONTENT_TYPE, Record, digest
from ...transport.environment import variable
from .incidents import Incident
from .receiver import TIMEOUT, Receiver, answered, unanswered

_SECRET_VARIABLE = "LOOPSTEER_WEBHOOK_SECRET"
_SHORTEST_SECRET = 24  # bytes, by Standard Webhooks
_CONNECT = aiohttp.ClientTimeout(connect=10)


class SignedWebhook(Receiver):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._url, self._signer = url, _signer()

    async def send(self, record: Record[Any], stored: bytes, incident: Incident | None) -> None:
        id, now = f"msg_{digest(stored)[:32]}", datetime.now(UTC)  # an id may have no dot
        headers = {
            "Content-Type": CONTENT_TYPE,
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, stored.decode()),
        }
        try:
            async with (
                asyncio.timeout(TIMEOUT) as limit,
                aiohttp.ClientSession(timeout=_CONNECT, trust_env=True) as http,
                http.post(self._url, data=stored, headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status // 100 != 2:
                    raise answered(reply.status, reply.headers)
        except TimeoutError:
            if limit.expired():
                raise unanswered() from None
            raise


def _signer() -> Webhook:
    with suppress(ValueError):
        key = b64decode(variable(_SECRET_VARIABLE).removeprefix("whsec_"), validate=True)
        if len(key) >= _SHORTEST_SECRET:
            return Webhook(key)
    message = (
        f"a webhook is signed, so set {_SECRET_VARIABLE} to at least {_SHORTEST_SECRET} bytes in "
        "base64, such as whsec_$(openssl rand -base64 32)"
    )
    raise ChangeError("bad_request", message, field="to")
