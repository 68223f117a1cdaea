"""Wraps anyio's thread pool, so that a job runs in the block of the code that submitted it."""

from typing import Any

from ..belonging import bound_to_block
from .wrapping import Function, once_imported, wrap

# Programs import `to_thread.run_sync` by name, so the wrapper goes on what that function calls.
BACKEND = "anyio._backends._asyncio"


def install() -> None:
    once_imported(BACKEND, lambda it: wrap(it.AsyncIOBackend, "run_sync_in_worker_thread", _submit))


def _submit(original: Function, backend: type, job: Function, /, *args: Any, **options: Any) -> Any:
    return original(backend, bound_to_block(job), *args, **options)
