"""Stock eventsourcing on SQLite, with its aggregate cache: get, change, save."""

from pathlib import Path
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event


class Loop(Aggregate):
    @event("Changed")
    def change(self, setting: str) -> None:
        self.setting = setting


class Stock:
    def __init__(self, folder: Path, loops: int, record_size: int) -> None:
        settings = {
            "PERSISTENCE_MODULE": "eventsourcing.sqlite",
            "SQLITE_DBNAME": str(folder / "stock.db"),
            "AGGREGATE_CACHE_MAXSIZE": str(loops),
        }
        self._application = Application[UUID](settings)
        self._loops = [Loop() for _ in range(loops)]
        self._application.save(*self._loops)
        self._setting = "x" * (record_size - 100)  # the library adds its own envelope

    async def change(self, loop: int) -> None:
        found: Loop = self._application.repository.get(self._loops[loop].id)
        found.change(self._setting)
        self._application.save(found)
