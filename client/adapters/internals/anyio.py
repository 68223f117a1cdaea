"""Wraps anyio's own pool of threads, so that a job stays in its giver's block."""

from typing import Any

from ..belonging import carried
from .wrapping import Plain, once_imported, wrap

# Programs import `to_thread.run_sync` by name, so the wrapper goes on what that function calls.
BACKEND = "anyio._backends._asyncio"


def install() -> None:
    once_imported(BACKEND, lambda it: wrap(it.AsyncIOBackend, "run_sync_in_worker_thread", _give))


def _give(plain: Plain, backend: type, job: Plain, /, *args: Any, **options: Any) -> Any:
    return plain(backend, carried(job), *args, **options)
