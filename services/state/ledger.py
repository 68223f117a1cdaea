"""An index of both streams in DuckDB, for questions about the whole fleet.

It is a cache in a temporary file, built when the first question comes and kept up from then on.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from ...domain.spend import increases, newer, totals_of
from ...events.errors import INDEXING, ChangeError
from ...events.lease import LeaseSpent
from ...events.loop import Basis
from ...events.record import Record, UnreadableRecord, decode_record, encode
from ...events.spend import Spend
from ...events.turn import TurnEnded, TurnRenewed, TurnState
from ...transport.held_folder import hold_folder, release_folder, remove_orphans
from ..jetstream.bundles import unpack
from ..jetstream.consumer import read
from ..jetstream.tail import Tail
from ..telemetry.logs import log
from .journal_view import JournalView
from .turns_view import TurnsView

# `began` is the position of a turn's first record. Listings page by it, since it never changes.
_TURN = (
    "position BIGINT, began BIGINT, turn BIGINT, time DOUBLE, loop TEXT, basis BIGINT, "
    "model TEXT, alias TEXT"
)
_TABLES = {
    # `line` and `cause` are the position and the type of the record that caused it, or its own.
    # `old_basis` is the one that a loop's new labels replaced.
    "records": "position BIGINT, time DOUBLE, name TEXT, type TEXT, actor TEXT, basis BIGINT, "
    "old_basis BIGINT, line BIGINT, cause TEXT",
    "bases": "basis BIGINT, definition TEXT, revision BIGINT, labels MAP(TEXT,TEXT)",
    "starts": _TURN,
    "ends": f"{_TURN}, outcome TEXT, seconds DOUBLE, turn_cost DOUBLE",
    # A row for each increase of a turn's running total, at the time of its request.
    "spend": "position BIGINT, turn BIGINT, time DOUBLE, loop TEXT, basis BIGINT, model TEXT, "
    "requests DOUBLE, input DOUBLE, cached DOUBLE, output DOUBLE, cost DOUBLE, "
    "is_estimated BOOL, is_unpriced BOOL",
}
_COLUMNS = {table: dict(map(str.split, columns.split(", "))) for table, columns in _TABLES.items()}
_BATCH, _SLICE = 5000, 50  # records for each insert, and between commands
_REPEATS_WITHIN = 50_000  # ends, among which one may have been stored twice
_WAIT, _KEEP_UP = 1.5, 5.0  # seconds
_FOLDER = "loopsteer-index-"

Rows = dict[str, list[tuple[Any, ...]]]  # by table


@dataclass(slots=True)
class _Unended:
    began: int
    of: tuple[str, int | None, str | None]  # its loop, basis and model
    spent: Spend | None = None


class Ledger:
    def __init__(self, journal: JournalView, turns: TurnsView) -> None:
        self._journal, self._turns = journal, turns
        self._read = {journal.tail: 0, turns.tail: 0}
        self._asking: list[asyncio.Future[None]] = []
        self._asked = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._db: Any = None
        self._causes: dict[tuple[str, str | None], tuple[int, str]] = {}  # by command hash
        self._unended: dict[int, _Unended] = {}
        self._ended: OrderedDict[int, None] = OrderedDict()

    async def caught_up(self) -> None:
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
                self._read, self._ended = dict.fromkeys(self._read, 0), OrderedDict()
                self._unended.clear()
                self._thread.submit(lambda db: db and db.close(), self._db)

    async def _keep_up(self) -> None:
        journal, turns = self._journal.tail, self._turns.tail
        while True:
            self._asked.clear()
            asking, turns_head = self._asking[:], turns.position
            await journal.caught_up()  # so that it has every version that those turns pin
            if turns_head < self._read[turns]:
                raise ChangeError("unavailable", "the turns stream has lost records")
            await self._take(journal, journal.position, self._of_journal)
            await self._take(turns, turns_head, self._of_turn)
            self._wake(asking)
            with suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_UP):
                    await self._asked.wait()

    def _wake(self, tickets: list[asyncio.Future[None]], error: Exception | None = None) -> None:
        for ticket in tickets:
            ticket.set_exception(error) if error else ticket.set_result(None)
        self._asking = self._asking[len(tickets) :]

    async def _take(
        self, tail: Tail, head: int, note: Callable[[int, Record[Any], Rows], Awaitable[None]]
    ) -> None:
        rows: Rows = {table: [] for table in _TABLES}
        taken = count(1)
        async with aclosing(read(tail.stream, tail.subject, self._read[tail], head)) as records:
            async for message in records:
                for stored in [message] if tail.is_journal else unpack(message):
                    with suppress(UnreadableRecord):  # `verify` and `doctor` report it
                        await note(stored.position, decode_record(stored.data), rows)
                    if next(taken) % _SLICE == 0:
                        await asyncio.sleep(0)
                if sum(map(len, rows.values())) >= _BATCH:
                    await self._on_thread(lambda: self._insert(rows))
                    self._read[tail] = message.position
        await self._on_thread(lambda: self._insert(rows))
        self._read[tail] = head

    async def _of_journal(self, position: int, record: Record[Any], rows: Rows) -> None:
        basis, event, type = None, record.data, f"{record.kind}.{record.action}"
        hash = record.commandhash  # which two overrides can share, so their names count too
        if record.kind == "loop":
            basis = self._basis(record.subject, record.version)
        else:
            self._causes[hash, None] = self._causes[hash, record.subject] = position, type
        old_basis = None
        if isinstance(event, Basis):
            old_basis = self._basis(record.subject, max(record.version - 1, 1))
            definition = event.definition
            rows["bases"].append((position, definition.name, definition.revision, event.labels))
        cause = self._causes.get((hash, _cause_named_by(record)), (position, type))
        said = record.subject, type, record.actor
        rows["records"].append((position, record.time.timestamp(), *said, basis, old_basis, *cause))

    async def _of_turn(self, position: int, record: Record[Any], rows: Rows) -> None:
        name, turn = record.subject, record.data
        if isinstance(turn, LeaseSpent):
            for each in turn.turns:
                self._add_spend(position, hash((each.loop, each.turn)), each.spend, rows)
        if not isinstance(turn, TurnState) or not turn.lease:
            return  # with no lease it was withdrawn before it began
        key, model, alias = hash((name, turn.turn)), None, None
        if key in self._ended or (isinstance(turn, TurnRenewed) and not turn.spent):
            return
        asked = not (isinstance(turn, TurnEnded) and turn.no_request)
        if asked and (loop := self._journal.replayed.get(f"loop.{name}")):
            with suppress(ChangeError):
                pinned = await self._journal.past.pinned_by(loop, turn)
                model, alias = pinned.model.name if pinned.model else None, pinned.model_alias
        basis = self._basis(name, turn.version or 1)
        known = self._unended.setdefault(key, _Unended(position, (name, basis, model)))
        known.of = name, basis, model  # a start may be pinned again
        row = position, known.began, key, turn.started_at.timestamp(), *known.of, alias
        if not isinstance(turn, TurnEnded):
            rows["starts"].append(row)
            return
        self._add_spend(position, key, totals_of(turn), rows)
        del self._unended[key]
        self._ended[key] = None
        if len(self._ended) > _REPEATS_WITHIN:
            self._ended.popitem(last=False)
        seconds = (turn.ended_at - turn.started_at).total_seconds()
        rows["ends"].append((*row, turn.outcome, max(seconds, 0), turn.cost))

    def _add_spend(self, position: int, key: int, totals: Sequence[Spend], rows: Rows) -> None:
        if (turn := self._unended.get(key)) and (new := newer(turn.spent, totals)):
            for more in increases(turn.spent, new):
                tokens = more.input_tokens, more.cached_input_tokens, more.output_tokens
                used = more.requests, *tokens, more.cost, more.estimated > 0, more.unpriced > 0
                rows["spend"].append((position, key, more.at.timestamp(), *turn.of, *used))
            turn.spent = new[-1]

    def _basis(self, name: str, version: int) -> int | None:
        """The position of the record that gave a loop its labels at that version."""
        loop = self._journal.replayed.get(f"loop.{name}")
        if loop is None or not loop.basis_versions:
            return None
        return loop.positions[loop.basis_version(version) - 1]

    def _on_thread(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _open(self, folder: Path) -> None:
        import duckdb

        settings = {"threads": 1, "memory_limit": "256MB", "autoinstall_known_extensions": False}
        self._db = duckdb.connect(f"{folder}/ledger.duckdb", config=settings)  # type: ignore[arg-type]
        for table, columns in _TABLES.items():
            self._db.execute(f"CREATE TABLE {table} ({columns})")

    def _insert(self, rows: Rows) -> None:
        """Inserts each table's rows as one JSON text, which DuckDB reads fastest."""
        for table, columns in _COLUMNS.items():
            if rows[table]:
                by_column = dict(zip(columns, zip(*rows[table], strict=True), strict=True))
                shape = encode({name: [type] for name, type in columns.items()}).decode()
                each = ", ".join(f"unnest(c.{name})" for name in columns)
                source = f"SELECT from_json(?, '{shape}') AS c"
                sql = f"INSERT INTO {table} SELECT {each} FROM ({source})"
                self._db.execute(sql, [encode(by_column).decode()])
                rows[table].clear()


def _cause_named_by(record: Record[Any]) -> str | None:
    if isinstance(record.data, Basis):
        return record.data.definition.name
    return getattr(record.data, "override", None)
