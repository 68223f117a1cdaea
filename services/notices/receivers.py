"""Where notices go. A URL is often a secret, so no part of it but its scheme is ever shown."""

import asyncio
import logging
import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import aiohttp
import apprise
from standardwebhooks.webhooks import Webhook
from yarl import URL

from ...events.errors import ChangeError
from ...events.record import CONTENT_TYPE, Record, digest

SECRET_VARIABLE = "LOOPSTEER_WEBHOOK_SECRET"
TIMEOUT = 10.0  # seconds for one attempt
_SHORTEST_SECRET = 24  # bytes, by Standard Webhooks

# Each mention begins with @ or <, or with an entity that Apprise turns back into one.
_INERT = str.maketrans(
    {
        "@": "@\N{ZERO WIDTH SPACE}",
        "&": "&\N{ZERO WIDTH SPACE}",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    }
)


class Notice(NamedTuple):
    title: str
    body: str
    tone: Literal["info", "success", "warning", "failure"]


Wording = Callable[[Record[Any]], Notice]


class NotDelivered(Exception):
    """Its message is safe to log."""


class Receiver(ABC):
    def __init__(self, url: str) -> None:
        self.scheme = url.partition(":")[0].lower()
        self.consumer = f"notify-{digest(url.encode(errors='surrogateescape'))[:16]}"

    @abstractmethod
    async def send(self, record: Record[Any], stored: bytes) -> None:
        """Raises unless the receiver has taken it."""


class SignedWebhook(Receiver):
    """Gets the record as it is stored, which is a CloudEvent."""

    def __init__(self, url: str, signer: Webhook) -> None:
        super().__init__(url)
        self._url, self._signer = url, signer

    async def send(self, record: Record[Any], stored: bytes) -> None:
        id, now = f"msg_{digest(stored)[:32]}", datetime.now(UTC)  # an id may have no dot
        headers = {
            "Content-Type": CONTENT_TYPE,
            "webhook-id": id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(id, now, stored.decode()),
        }
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)) as http,
            http.post(self._url, data=stored, headers=headers, allow_redirects=False) as reply,
        ):
            if reply.status // 100 != 2:
                raise NotDelivered(f"it answered {reply.status}")


class Chat(Receiver):
    """Any service of Apprise's. It gets a few lines for people, which can mention nobody."""

    def __init__(self, url: str, service: apprise.Apprise, wording: Wording) -> None:
        super().__init__(url)
        self._service, self._wording = service, wording

    async def send(self, record: Record[Any], stored: bytes) -> None:
        title, body, tone = self._wording(record)
        sent = await asyncio.to_thread(
            self._service.notify,
            title=title.translate(_INERT),
            body=body.translate(_INERT),
            notify_type=tone,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=TIMEOUT,
        )
        if not sent:
            raise NotDelivered("it did not take the notice; try its URL with `apprise -vv`")


def receivers_at(urls: list[str], secret: str | None, wording: Wording) -> list[Receiver]:
    logging.getLogger("apprise").propagate = False  # its warnings quote URLs
    logging.getLogger("apprise").addHandler(logging.NullHandler())
    found: dict[str, Receiver] = {}
    for number, url in enumerate(urls, 1):
        if _is_http(url):
            found[url] = SignedWebhook(url, _signer(secret))
        elif service := _service_at(url):
            found[url] = Chat(url, service, wording)
        else:
            message = (
                f"receiver {number} is neither an http(s) URL nor one URL that Apprise knows, "
                "such as slack://TokenA/TokenB/TokenC"
            )
            raise ChangeError("bad_request", message, field="to")
    return [*found.values()]


def _is_http(url: str) -> bool:
    with suppress(ValueError):
        return URL(url).scheme in ("http", "https") and bool(URL(url).host)
    return False


def _service_at(url: str) -> apprise.Apprise | None:
    """Apprise would also take a list, whose members would then hold each other up."""
    service = apprise.Apprise()
    is_own = re.match(r"(?!https?:)[a-z0-9]+://", url, re.IGNORECASE)
    return service if is_own and service.add(url) and len(service) == 1 else None


def _signer(secret: str | None) -> Webhook:
    with suppress(ValueError):
        key = b64decode((secret or "").removeprefix("whsec_"), validate=True)
        if len(key) >= _SHORTEST_SECRET:
            return Webhook(key)
    message = (
        f"a webhook is signed, so set {SECRET_VARIABLE} to at least {_SHORTEST_SECRET} bytes in "
        "base64, such as whsec_$(openssl rand -base64 32)"
    )
    raise ChangeError("bad_request", message, field="to")
