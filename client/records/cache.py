"""What a process leaves for the next: its loops, their definitions, and unrecorded turns.

It is one SQLite file, which any number of processes may share.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, time
from typing import Any, TypeVar

import msgspec

from ...events.commands import COMMANDS, Command
from ...events.definition import BoundDefinition
from ...events.diversion import NO_FAILOVERS, Failovers
from ...events.errors import ChangeError
from ...events.loop import Handle, Revision
from ...events.record import encode
from ...events.spend_limit import SpendLimit
from ...transport.held_folder import hold_folder, release_folder
from .failovers import KnownFailovers
from .feed import Feed

log = logging.getLogger("loopsteer")

T = TypeVar("T")
KnownLimits = tuple[list[SpendLimit], dict[str, float]]  # with our part of each in an outage

KEPT_FOR = 30 * 86400  # seconds
_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS loops (
    id TEXT PRIMARY KEY, version INTEGER, confirmed_at REAL, handle BLOB, folded BLOB, digest TEXT
);
CREATE TABLE IF NOT EXISTS expiries (id TEXT PRIMARY KEY, at REAL) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS expired AFTER DELETE ON expiries BEGIN
    DELETE FROM loops WHERE id = old.id;
END;
CREATE TABLE IF NOT EXISTS definitions (
    name TEXT, revision INTEGER, definition BLOB, PRIMARY KEY (name, revision)
);
CREATE TABLE IF NOT EXISTS failovers (id INTEGER PRIMARY KEY, failovers BLOB);
CREATE TABLE IF NOT EXISTS spend_limits (id INTEGER PRIMARY KEY, known BLOB);
CREATE TABLE IF NOT EXISTS taken_back (id INTEGER PRIMARY KEY, revisions BLOB);
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, actor TEXT, loop TEXT, verb TEXT, body BLOB
);
-- Who is sending each command, by the name of a folder that goes when that process does.
CREATE TABLE IF NOT EXISTS senders (id INTEGER PRIMARY KEY, sender TEXT);
CREATE TRIGGER IF NOT EXISTS delivered AFTER DELETE ON outbox BEGIN
    DELETE FROM senders WHERE id = old.id;
END;
"""

# SQLite's locks belong to a process, so no connection may be open across a fork.
_connections: dict["Cache", sqlite3.Connection] = {}
_in_use = threading.RLock()


def _close_all() -> None:
    _in_use.acquire()
    while _connections:
        _connections.popitem()[1].close()


def _in_child() -> None:
    global _in_use
    _in_use = threading.RLock()


os.register_at_fork(
    before=_close_all, after_in_parent=lambda: _in_use.release(), after_in_child=_in_child
)


class Cache:
    def __init__(self, folder: str | Path, prefix: str, actor: str) -> None:
        self._actor = actor
        self._failing = False
        self._file = Path(folder) / f"{prefix}.sqlite3"
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)  # it holds system texts
            self._read("SELECT 1", [])
            self._sender = hold_folder(self._file.parent, "loopsteer-sender-")
        except (OSError, sqlite3.Error) as error:
            message = f"cannot use the cache {self._file}: {error}. Mend it, or delete it"
            raise ChangeError("bad_request", message, field="cache") from None
        self._write("DELETE FROM loops WHERE confirmed_at < ?", [(time() - KEPT_FOR,)])

    def close(self) -> None:
        with _in_use:
            if db := _connections.pop(self, None):
                db.close()
        release_folder(self._sender)

    def save(self, feed: Feed) -> None:
        """Stores a loop's Handle, unless another process has stored a newer one."""
        handle = feed.latest
        row = (
            handle.id,
            handle.version,
            _confirmed_at(feed),
            encode(handle),
            encode(feed.folded),
            feed.digest,
        )
        self._write(
            "INSERT INTO loops VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id) DO UPDATE SET "
            "version = ?2, confirmed_at = ?3, handle = ?4, folded = ?5, digest = ?6 "
            "WHERE ?2 > version OR ?3 >= confirmed_at",
            [row],
        )

    def confirm(self, feeds: Iterable[Feed]) -> None:
        self._write(
            "UPDATE loops SET confirmed_at = max(confirmed_at, ?) WHERE id = ? AND version = ?",
            [(_confirmed_at(feed), feed.latest.id, feed.latest.version) for feed in feeds],
        )

    def keep_loops(self, seconds: Mapping[str, float]) -> None:
        """Keeps each loop for that long from now, or for as long as another process has asked."""
        self._write(
            "INSERT INTO expiries VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET at = max(at, ?2)",
            [(loop, time() + left) for loop, left in seconds.items()],
        )

    def drop_expired(self) -> None:
        self._write("DELETE FROM expiries WHERE at < ?", [(time(),)])

    def feed(self, loop: str, failovers: KnownFailovers | None = None) -> Feed | None:
        query = "SELECT handle, folded, digest, confirmed_at FROM loops WHERE id = ?"
        if not (rows := self._read(query, [loop])):
            return None
        [row] = rows
        handle, folded = (msgspec.json.decode(stored, type=Handle) for stored in row[:2])
        feed = Feed(
            folded, row[2], monotonic() - abs(time() - row[3]), failovers or KnownFailovers()
        )
        feed.learn(handle)
        return feed

    def failovers(self) -> KnownFailovers:
        """The failovers that were last heard of. Any change to them is stored."""
        known = KnownFailovers(self._load("failovers", Failovers) or NO_FAILOVERS)
        known.listeners.add(lambda: self._store("failovers", known.now))
        return known

    def save_limits(self, known: KnownLimits) -> None:
        self._store("spend_limits", known)

    def limits(self) -> KnownLimits:
        return self._load("spend_limits", tuple[list[SpendLimit], dict[str, float]]) or ([], {})

    def taken_back(self) -> Mapping[str, tuple[int, ...]]:
        """The revisions that were last heard to be taken back, by definition."""
        return self._load("taken_back", dict[str, tuple[int, ...]]) or {}

    def save_taken_back(self, revisions: Mapping[str, tuple[int, ...]]) -> None:
        self._store("taken_back", revisions)

    def save_definition(self, revision: Revision, definition: BoundDefinition) -> None:
        row = revision.name, revision.revision, encode(definition)
        self._write("INSERT OR REPLACE INTO definitions VALUES (?, ?, ?)", [row])

    def definition(
        self, name: str, revision: int | None
    ) -> tuple[Revision, BoundDefinition] | None:
        """Returns a cached revision of a definition, by default the latest."""
        rows = self._read(
            "SELECT revision, definition FROM definitions "
            "WHERE name = ? AND revision = coalesce(?, revision) ORDER BY revision DESC LIMIT 1",
            [name, revision],
        )
        if not rows:
            return None
        [(number, stored)] = rows
        definition = msgspec.json.decode(stored, type=BoundDefinition)
        return Revision(name=name, revision=number), definition

    def keep(self, loop: str, command: Command) -> int | None:
        """Stores a command until `delivered` is called with the id that this returns."""
        row = self._actor, loop, command.verb, encode(command)

        def insert(db: sqlite3.Connection) -> int | None:
            id = db.execute("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
            db.execute("INSERT INTO senders VALUES (?, ?)", (id, self._sender.name))
            return id

        return self._transact(insert)

    def delivered(self, id: int | None) -> None:
        self._write("DELETE FROM outbox WHERE id = ?", [(id,)])

    def undelivered(self) -> list[tuple[int, str, Command]]:
        """Takes over the commands that no running process is sending.

        Every process gets a loop's pending `start`, since its own turns may depend on it.
        """
        gone = [
            (sender,)
            for (sender,) in self._read("SELECT DISTINCT sender FROM senders", [])
            if not (self._file.parent / sender).exists()
        ]
        self._write("DELETE FROM senders WHERE sender = ?", gone)
        us = self._sender.name, self._actor
        self._write("INSERT OR IGNORE INTO senders SELECT id, ? FROM outbox WHERE actor = ?", [us])
        rows = self._read(
            "SELECT id, loop, verb, body FROM outbox LEFT JOIN senders USING (id) WHERE actor = ?2 "
            "AND (coalesce(sender, ?1) = ?1 OR verb = 'start') ORDER BY id",
            us,
        )
        return [
            (id, loop, msgspec.json.decode(body, type=COMMANDS[verb]))
            for id, loop, verb, body in rows
        ]

    def _load(self, table: str, shape: type[T]) -> T | None:
        """Returns the value in a table of one row."""
        rows = self._read(f"SELECT * FROM {table}", [])
        return msgspec.json.decode(rows[0][1], type=shape) if rows else None

    def _store(self, table: str, value: object) -> None:
        self._write(f"INSERT OR REPLACE INTO {table} VALUES (1, ?)", [(encode(value),)])

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with _in_use:
            if self not in _connections:
                db = sqlite3.connect(self._file, check_same_thread=False)
                db.executescript(_TABLES)
                _connections[self] = db
            yield _connections[self]

    def _read(self, query: str, values: Sequence[Any]) -> list[Any]:
        with self._connected() as db:
            return db.execute(query, values).fetchall()

    def _write(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        self._transact(lambda db: db.executemany(statement, rows))

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Runs a transaction. Returns None on failure, since a full disk must not fail a turn."""
        try:
            with self._connected() as db, db:
                result = work(db)
        except sqlite3.Error as error:
            if not self._failing:
                log.error("cannot write to the cache %s: %s", self._file, error)
            self._failing = True
            return None
        self._failing = False
        return result


def _confirmed_at(feed: Feed) -> float:
    """When the feed was last confirmed, by the wall clock, which other processes share."""
    return time() - (monotonic() - feed.confirmed_at)
