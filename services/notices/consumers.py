"""Each receiver's durable consumer on the mirror. It is all the state that notices have."""

import asyncio
from time import monotonic

from ...events.errors import ChangeError, Unavailable
from ...events.subjects import Subjects
from ...transport.link import Link
from ...transport.retry import retry
from ..jetstream.setup import mirror_config, open_stream
from ..jetstream.stream import (
    NANOSECONDS,
    NOT_FOUND,
    PAUSE,
    TRANSIENT,
    ApiError,
    ApiReply,
    Stream,
    code_of,
)
from .receivers import TIMEOUT

_PATIENCE = 20.0  # for a cluster that is still electing
_WAIT = 5.0


async def declare(link: Link, subjects: Subjects, name: str, filters: list[str]) -> None:
    """A new consumer begins at the mirror's end. One that exists keeps its place."""
    mirror, began = Stream(link, subjects.mirror_stream), monotonic()
    config = {
        "durable_name": name,
        "deliver_policy": "new",
        "filter_subjects": filters,
        "ack_policy": "explicit",
        "ack_wait": int(2 * TIMEOUT * NANOSECONDS),
        "max_ack_pending": 1,  # which keeps the order, among several notifiers too
    }

    async def create() -> None:
        request = {"stream_name": mirror.name, "config": config}
        try:
            await mirror.call(f"CONSUMER.CREATE.{{}}.{name}", request, ApiReply, _WAIT)
        except ApiError as error:
            if error.code == NOT_FOUND:
                await _make_mirror(link, subjects)
            raise

    try:
        await retry(create, TRANSIENT, lambda _: monotonic() - began > _PATIENCE)
    except TRANSIENT as error:
        why = "run `loopsteer serve` first" if code_of(error) == NOT_FOUND else str(error)
        message = f"cannot read {mirror.name}: {why or 'JetStream does not answer'}"
        raise Unavailable("unavailable", message) from None
    except ChangeError as refusal:
        if refusal.kind != "forbidden":
            raise
        message = (
            f"this user may not read {mirror.name}, or there is none; in the shipped deployment, "
            "log in as notifier and pass --js-domain mirror"
        )
        raise ChangeError("forbidden", message) from None


async def _make_mirror(link: Link, subjects: Subjects) -> None:
    """Beside the journal, as under `dev`. What it copies of the past must not pass for news."""
    journal = await Stream(link, subjects.journal_stream).info()
    config = mirror_config(subjects, journal.config["num_replicas"], across_accounts=False)
    mirror, _ = await open_stream(link, config)
    while (await retry(mirror.info, TRANSIENT)).state.last_seq < journal.state.last_seq:
        await asyncio.sleep(PAUSE)
