"""What `doctor` says of each receiver. It reads their consumers, so `notify` need not run."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from ...events.errors import ChangeError
from ...events.replies import Finding
from ...events.subjects import Subjects
from ...transport.link import Link, NoAnswer, NotSent
from ..jetstream.stream import WAIT, ApiReply
from .consumers import CONSUMER_PREFIX, ConsumerInfo, Notes

_SHIPPED_API = "$JS.mirror.API"  # where deploy/accounts.conf puts the mirror's account
_REMEMBERED = timedelta(days=1)


class _Consumers(ApiReply):
    consumers: list[ConsumerInfo] | None = None


async def receiver_findings(link: Link, subjects: Subjects) -> list[Finding]:
    """Returns a finding for each receiver, or none if this user can see no mirror."""
    for api in dict.fromkeys([link.jetstream_api, _SHIPPED_API]):
        with suppress(NotSent, NoAnswer, ChangeError):
            reply = await link.request(f"{api}.CONSUMER.LIST.{subjects.mirror_stream}", b"", WAIT)
            if consumers := msgspec.json.decode(reply, type=_Consumers).consumers:
                return [_finding(c) for c in consumers if c.name.startswith(CONSUMER_PREFIX)]
    return []


def _finding(consumer: ConsumerInfo) -> Finding:
    notes, troubles = Notes.of(consumer.config), []
    if (last := notes.given_up) and datetime.now(UTC) - last.at < _REMEMBERED:
        troubles.append(
            f"gave up on {last.count:,} of its notices, last at {last.at:%Y-%m-%d %H:%M} UTC on "
            f"the record at position {last.position}: {last.why}"
        )
    if notes.failing:
        troubles.append(f"its oldest notice is being tried again: {notes.failing}")
    elif consumer.num_pending and not (consumer.num_waiting or consumer.num_ack_pending):
        troubles.append(
            "records wait for it, and no `loopsteer notify` takes them; start one, or delete a "
            "receiver that you no longer use with `nats consumer rm`"
        )
    check = f"receiver {consumer.name} {notes.scheme}".strip()
    if troubles:
        return Finding(check, "warning", "; ".join(troubles))
    return Finding(check, "ok", "no notice is held up")
