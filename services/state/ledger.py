"""An index of both streams in DuckDB, for questions about the whole fleet.

It is a cache in a temporary file, built when the first question comes and kept up from then on.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import partial, reduce
from operator import or_
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import msgspec

from ...events.errors import INDEXING, ChangeError
from ...events.record import (
    OLDER_TYPES,
    TURN_KINDS,
    TYPES,
    UnreadableRecord,
    decode_record,
    encode,
)
from ...events.turn import TurnState
from ...projections.ledger_rows import TABLES, LedgerRows, Rows
from ...transport.held_folder import hold_folder, release_folder, remove_orphans
from ..jetstream.bundles import unpack
from ..jetstream.consumer import read
from ..jetstream.stream import Stored
from ..jetstream.tail import Tail
from ..telemetry.logs import log
from .journal_view import JournalView
from .turns_view import TurnsView

_COLUMNS = {table: dict(map(str.split, columns.split(", "))) for table, columns in TABLES.items()}
# What each table stores of its `new` rows. The joins keep the loops' past out of our own memory.
_OF_TURNS = """
    SELECT new.* EXCLUDE (pin, as_pinned) REPLACE (
        if(as_pinned, pinned.model, new.model) AS model,
        if(as_pinned, pinned.alias, new.alias) AS alias
    ), basis
    FROM new LEFT JOIN (
        SELECT DISTINCT ON (pin) pin, basis, model, alias FROM records SEMI JOIN new USING (pin)
    ) AS pinned USING (pin)"""
_STORED = {
    **dict.fromkeys(("bases", "scores", "later_turns"), "FROM new"),
    # `old_basis` is the one that a loop's new labels replaced.
    "records": """
        SELECT new.*, if(pin IS NULL, NULL, basis) AS basis,
            if(basis = position, earlier, NULL) AS old_basis
        FROM new ASOF LEFT JOIN (
            SELECT owner, basis,
                lag(basis, 1, basis) OVER (PARTITION BY owner ORDER BY basis) AS earlier
            FROM bases SEMI JOIN new ON owner = name
        ) ON name = owner AND position >= basis""",
    **dict.fromkeys(("starts", "ends", "spend"), _OF_TURNS),
}
_BATCH, _SLICE = 20_000, 25  # records for each insert, and between commands
_WAIT, _KEEP_UP = 1.5, 5.0  # seconds
_FOLDER = "loopsteer-index-"

# Reads only the loop and the event of a turn record, which takes a third of the time.
_SHORT_FORMS = [
    msgspec.defstruct(name, [("subject", str), ("data", event)], tag=name, gc=False)
    for name, event in ({name: event for event, name in TYPES.items()} | OLDER_TYPES).items()
    if name.split(".")[1] in TURN_KINDS
]
_decode_short = msgspec.json.Decoder(reduce(or_, _SHORT_FORMS)).decode


class Ledger:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self._journal, self._turns = journal, turns
        self._read = {journal.tail: 0, turns.tail: 0}
        self._asking: list[asyncio.Future[None]] = []
        self._asked = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._db: Any = None
        self._rows = LedgerRows()
        self._has_turns = False

    async def caught_up(self, with_turns: bool = True) -> None:
        """Turns far outnumber changes, so none is read until a question needs them."""
        self._has_turns |= with_turns
        await self._turns.tail.caught_up()
        self._asking.append(ticket := asyncio.get_running_loop().create_future())
        self._asked.set()
        if not (await asyncio.wait([ticket], timeout=_WAIT))[0]:
            done = sum(self._read.values()) / max(sum(tail.position for tail in self._read), 1)
            message = f"this replica is indexing the fleet's records, and is {done:.0%} through"
            raise ChangeError("overloaded", message, cause=INDEXING)
        ticket.result()

    async def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return await self._on_thread(lambda: self._db.execute(sql, parameters).fetchall())  # type: ignore[no-any-return]

    async def run(self) -> None:
        with suppress(OSError):  # the first question reports a bad TMPDIR
            await self._on_thread(lambda: remove_orphans(Path(gettempdir()), _FOLDER))
        while True:
            await self._asked.wait()
            try:
                folder = hold_folder(Path(gettempdir()), _FOLDER)
                try:
                    await self._on_thread(partial(self._open, folder))
                    await self._keep_up()
                finally:
                    release_folder(folder)
            except Exception as error:  # a full disk, say, which must not stop the replica
                log.exception("the index has failed, and is built again for the next question")
                why = f"the index has failed, perhaps for lack of room in TMPDIR: {error}"
                self._wake(self._asking, ChangeError("unavailable", why[:300]))
            finally:
                self._asked.clear()
                self._read, self._rows = dict.fromkeys(self._read, 0), LedgerRows()
                self._thread.submit(lambda db: db and db.close(), self._db)

    async def _keep_up(self) -> None:
        journal, turns = self._journal.tail, self._turns.tail
        while True:
            self._asked.clear()
            asking, turns_head = self._asking[:], turns.position if self._has_turns else 0
            await journal.caught_up()  # so that it has every version that those turns pin
            if turns_head < self._read[turns]:
                raise ChangeError("unavailable", "the turns stream has lost records")
            await self._take(journal, journal.position)
            await self._take(turns, turns_head)
            self._wake(asking)
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_UP):
                    await self._asked.wait()

    def _wake(self, tickets: list[asyncio.Future[None]], error: Exception | None = None) -> None:
        for ticket in tickets:
            ticket.set_exception(error) if error else ticket.set_result(None)
        self._asking = self._asking[len(tickets) :]

    async def _take(self, tail: Tail, head: int) -> None:
        """Reads up to `head`. Each batch is inserted on the thread while the next is read."""
        inserting, taken = self._on_thread(lambda: None), 0
        async with aclosing(read(tail.stream, tail.subject, self._read[tail], head)) as messages:
            async for message in messages:
                for stored in [message] if tail.is_journal else unpack(message):
                    if tail.is_journal:
                        with suppress(UnreadableRecord):  # `verify` and `doctor` report it
                            self._rows.add_change(stored.position, decode_record(stored.data))
                    elif short := _short_form(stored):
                        loop, turn = short.subject, short.data
                        model = getattr(turn, "fallback", None) and await self._model_of(loop, turn)
                        self._rows.add_turn(stored.position, loop, turn, model)
                    if (taken := taken + 1) % _SLICE == 0:
                        await asyncio.sleep(0)
                    if taken % _BATCH == 0:
                        await inserting
                        inserting = self._on_thread(partial(self._insert, self._rows.take()))
                self._read[tail] = message.position
        await inserting
        await self._on_thread(partial(self._insert, self._rows.take()))
        self._read[tail] = head

    async def _model_of(self, name: str, turn: TurnState) -> str | None:
        """The name of the model that a turn on a fallback runs on. An end says so itself."""
        if named := getattr(turn, "model", None):
            return str(named)
        with suppress(ChangeError):
            model = (await self._journal.past.pinned_by(self._journal.loop(name), turn)).model
            return model.name if model else None
        return None

    def _on_thread(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _open(self, folder: Path) -> None:
        import duckdb

        settings = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}
        self._db = duckdb.connect(f"{folder}/ledger.duckdb", config=settings)  # type: ignore[arg-type]
        for table in TABLES:
            self._db.execute(f"CREATE TABLE {table} AS {_selecting(table)}", ["{}"])

    def _insert(self, rows: Rows) -> None:
        for table, columns in _COLUMNS.items():
            if rows.get(table):
                by_column = dict(zip(columns, zip(*rows[table], strict=True), strict=True))
                text = encode(by_column).decode()
                self._db.execute(f"INSERT INTO {table} {_selecting(table)}", [text])


def _selecting(table: str) -> str:
    """SQL for a table's new rows. They are given as one JSON text, which DuckDB reads fastest."""
    shape = encode({name: [type] for name, type in _COLUMNS[table].items()}).decode()
    each = ", ".join(f"unnest(c.{name}) AS {name}" for name in _COLUMNS[table])
    new = f"SELECT {each} FROM (SELECT from_json(?, '{shape}') AS c)"
    return f"WITH new AS MATERIALIZED ({new}) {_STORED[table]}"


def _short_form(stored: Stored) -> Any:
    try:
        return _decode_short(stored.data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
