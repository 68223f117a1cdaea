"""Sends notices to chat and paging services through Apprise, with any @mention defused."""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

import apprise
import requests

from ...events.override import FAILOVER, OverrideSet
from ...events.record import Record
from ...wording.notices import Notice, notice_of
from .incidents import Incident, is_end
from .receiver import TIMEOUT, NotDelivered, Receiver, answered, unanswered

# The services that keep incidents, each with the attribute of its plugin that names an incident.
_INCIDENT_KEYS = {
    "NotifyGoAlert": "dedup",
    "NotifyILert": "dedup",
    "NotifyIncidentIO": "dedup",
    "NotifyJira": "alias",
    "NotifyOpsgenie": "alias",
    "NotifyOpsiMate": "dedup",
    "NotifyPagerDuty": "dedup",
    "NotifyPagerTree": "thirdparty",
    "NotifySIGNL4": "external_id",
    "NotifySplunk": "entity_id",
    "NotifySquadcast": "dedup",
}
# Each mention begins with @ or <, or with an entity that Apprise turns back into one.
_INERT = str.maketrans(
    {
        "@": "@\N{ZERO WIDTH SPACE}",
        "&": "&\N{ZERO WIDTH SPACE}",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    }
)
# The outcome of each HTTP request for the notice being sent, to explain a failure.
_causes: ContextVar[list[NotDelivered]] = ContextVar("causes")


class Chat(Receiver):
    def __init__(self, url: str, services: apprise.Apprise) -> None:
        super().__init__(url)
        self._services = services
        self._plugin: Any = services[0]
        self._thread = ThreadPoolExecutor(1)  # its own, so that a slow service holds up no other
        if not re.search(r"[?&]rto=", url):  # Apprise's 4 s timeout is too short
            self._plugin.socket_read_timeout = TIMEOUT
        if not re.search(r"[?&]overflow=", url):  # or the service would refuse a long notice
            self._plugin.overflow_mode = apprise.OverflowMode.TRUNCATE

    def wants(self, record: Record[Any], incident: Incident | None) -> bool:
        """Drops a failover's steps, so that people hear only of its start and its end."""
        if incident and record.actor == FAILOVER and isinstance(event := record.data, OverrideSet):
            is_returning = event.evidence and event.evidence.step != "held"
            return not (incident.announced or is_returning)
        return True

    async def send(self, record: Record[Any], stored: bytes, incident: Incident | None) -> None:
        await self._send(notice_of(record, incident.began if incident else None))

    async def _send(self, notice: Notice) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._notify, notice)

    def _notify(self, notice: Notice) -> None:
        _causes.set(causes := list[NotDelivered]())
        sent = self._services.notify(
            title=notice.title.translate(_INERT),
            body=notice.body.translate(_INERT),
            notify_type=notice.tone,
            body_format=apprise.NotifyFormat.TEXT,
        )
        if not sent:
            unknown = NotDelivered("it did not take the notice; try its URL with `apprise -vv`")
            raise max(causes, key=lambda cause: (cause.retry_for, cause.wait), default=unknown)


class Pager(Chat):
    """A paging service. Setting an override opens an incident, and its end resolves that."""

    keeps_incidents = True

    def wants(self, record: Record[Any], incident: Incident | None) -> bool:
        """Drops an override's later changes, which would reopen an incident that on-call closed."""
        is_repeat = incident and incident.announced and not is_end(record)
        return not is_repeat and super().wants(record, incident)

    async def send(self, record: Record[Any], stored: bytes, incident: Incident | None) -> None:
        plugin, notice = self._plugin, notice_of(record, incident.began if incident else None)
        if incident is None:
            await self._send(notice)
            return
        # With the action `map`, each of these plugins resolves the incident on a success.
        settings = {_INCIDENT_KEYS[type(plugin).__name__]: incident.key, "action": "map"}
        from_url = {name: getattr(plugin, name) for name in settings}
        vars(plugin).update(settings)
        try:
            await self._send(notice._replace(tone="success") if is_end(record) else notice)
        finally:
            vars(plugin).update(from_url)


def chat_at(url: str) -> Chat | None:
    """Returns the receiver at a URL, or None unless Apprise knows it as exactly one service."""
    _prepare_apprise()
    # A redirect would send the notice elsewhere, or turn it into a GET that counts as delivered.
    services = apprise.Apprise(asset=apprise.AppriseAsset(http_redirects=False))
    is_own = re.match(r"(?!https?:)[a-z0-9]+://", url, re.IGNORECASE)
    if not (is_own and services.add(url) and len(services) == 1):
        return None
    return (Pager if type(services[0]).__name__ in _INCIDENT_KEYS else Chat)(url, services)


@cache
def _prepare_apprise() -> None:
    """Silences Apprise's log, and wraps `requests` to learn why a notice failed."""
    logging.getLogger("apprise").propagate = False  # its warnings quote URLs
    logging.getLogger("apprise").addHandler(logging.NullHandler())
    send = requests.Session.send

    def send_and_note(*arguments: Any, **options: Any) -> requests.Response:
        causes = _causes.get([])
        try:
            reply = send(*arguments, **options)
        except requests.RequestException as error:
            is_slow = isinstance(error, requests.ReadTimeout)
            causes.append(unanswered() if is_slow else NotDelivered(type(error).__name__))
            raise
        causes.append(answered(reply.status_code, reply.headers))
        return reply

    requests.Session.send = send_and_note  # type: ignore[method-assign]
