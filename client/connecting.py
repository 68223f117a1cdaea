"""`connect`, which wires the parts of a client together, and closes them in order."""

import asyncio
import getpass
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Unpack

from ..events import limits
from ..events.errors import ChangeError
from ..events.subjects import DEFAULT_PREFIX, Subjects, check_actor
from ..transport.endpoint import ConnectionOptions, Endpoint
from ..transport.link import Link
from .caller import Caller
from .held_loops import HeldLoops
from .records.cache import Cache
from .records.feeds import Feeds
from .steer import Steer
from .turns.keeper import TurnKeeper

_FLUSH = 5.0  # seconds that closing waits for turns to be recorded


@asynccontextmanager
async def connect(
    server: str | Endpoint | None = None,
    *,
    actor: str | None = None,
    prefix: str = DEFAULT_PREFIX,
    timeout: float = 15.0,
    no_service_timeout: float | None = None,
    max_stale: float = 300.0,
    cache: str | Path | None = None,
    host: str | None = None,
    **options: Unpack[ConnectionOptions],
) -> AsyncIterator[Steer]:
    """Connects to `server`, else NATS_URL, else the selected context of `nats`, else localhost.

    An Endpoint is used as it is, with nothing from the environment or from `options`.

    Raises Unavailable if NATS is not there, unless it has a `cache`: a folder in which it keeps its
    loops and unrecorded turns, so that a new process can go on in an outage.

    `actor` is who the journal names: by default the NATS user, else the login name. A call retries
    for `timeout` seconds, which outlasts a cluster's election, or for `no_service_timeout` while no
    service is listening at all. In an outage, turns start from a Handle up to `max_stale` s old.

    `host` names this machine or pod, by default its host name. One host's faults move no fleet.
    """
    endpoint = server if isinstance(server, Endpoint) else Endpoint.find(server, **options)
    subjects = Subjects(prefix)
    actor = check_actor(actor if actor is not None else endpoint.login or _login_name())
    limits.check_text("host", host, limits.WORD)
    host = host or socket.gethostname()[: limits.WORD]
    no_service_timeout = timeout if no_service_timeout is None else no_service_timeout

    @asynccontextmanager
    async def calling(**how: bool) -> AsyncIterator[Caller]:
        async with Link.open(endpoint, actor, **how) as link:
            yield Caller(link, subjects, actor, timeout, no_service_timeout)

    async with AsyncExitStack() as stack:
        kept = stack.enter_context(closing(Cache(cache, prefix, actor))) if cache else None
        caller = await stack.enter_async_context(calling(keep_trying=kept is not None))
        feeds = Feeds(caller, kept)
        turns = TurnKeeper(caller, feeds, max_stale, partial(calling, quiet=True), kept, host)
        held = HeldLoops(caller, feeds, turns.outbox, kept)
        parts = feeds, held, turns.reporter, turns.limiter, turns.spending
        tasks = [asyncio.create_task(_keep_running(part.run, caller.link)) for part in parts]
        try:
            yield Steer(caller, feeds, turns, held)
        finally:
            for task in tasks:
                task.cancel()
            held.close()
            await turns.close(min(timeout, _FLUSH))
    await asyncio.wait(tasks)


async def _keep_running(run: Callable[[], Awaitable[None]], link: Link) -> None:
    """Restarts a background task that fails. Nobody awaits it, so its error would go unseen."""
    while not link.closed.is_set():
        try:
            await run()
            return
        except Exception:
            logging.getLogger("loopsteer").exception("a background task failed, and is restarted")
            await asyncio.sleep(1)


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise ChangeError(
            "bad_request", "this user has no login name; give an actor", field="actor"
        ) from None
