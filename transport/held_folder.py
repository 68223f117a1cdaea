"""A temporary folder that its process keeps locked, so that others can tell when it has died."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

_locks: dict[Path, int] = {}  # the descriptor that holds each of our folders


def hold_folder(parent: Path, prefix: str) -> Path:
    """Makes a private folder whose name begins with the prefix."""
    remove_orphans(parent, prefix)
    # Lock the folder under a hidden name, or another process could remove it as an orphan.
    hidden = Path(mkdtemp(prefix=f".{prefix}", dir=parent))
    fcntl.flock(lock := os.open(hidden, os.O_RDONLY), fcntl.LOCK_EX)
    folder = hidden.rename(parent / hidden.name[1:])
    _locks[folder] = lock
    return folder


def release_folder(folder: Path) -> None:
    if (lock := _locks.pop(folder, None)) is not None:
        rmtree(folder, ignore_errors=True)
        os.close(lock)


def remove_orphans(parent: Path, prefix: str) -> None:
    """Deletes the folders with this prefix whose process has died."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # the folder is locked, gone, or another user's
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                rmtree(folder)
            finally:
                os.close(lock)


def _leave_to_parent() -> None:
    """Closes a forked child's copies of the locks, which would outlive the parent."""
    while _locks:
        os.close(_locks.popitem()[1])


os.register_at_fork(after_in_child=_leave_to_parent)
