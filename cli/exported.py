"""Reads one loop from two exports and verifies them, so `explain --turn` needs no service."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from ..domain.turn import Turn
from ..events.definition import BoundDefinition, Defined
from ..events.diversion import Diversion
from ..events.errors import ChangeError, at_place
from ..events.loop import Basis, Revision
from ..events.record import Record
from ..events.replies import DefinitionReply
from ..events.turn import TurnReport
from ..events.value import recast
from ..projections import Decision, Explanation, TurnVerifier, Verifier
from ..projections.export import export_lines, verified
from ..projections.live.turn_book import fold_turn
from .proving import lines_of


class Exported:
    """Stands in for `Steer`, with the methods that explain a turn of one loop."""

    def __init__(self, loop: str, journal: Path, turns: Path) -> None:
        self._turns: dict[str, Turn] = {}
        self._records: dict[str, Record[Any]] = {}  # by id: this loop's, and all of other kinds
        self._definitions: dict[Revision, BoundDefinition] = {}
        of_turns = TurnVerifier(unit="line")
        with at_place(str(turns)):
            for number, stored in export_lines(lines_of(turns)):
                record = of_turns.add(number, stored)
                if record.aggregate == f"turn.{loop}":
                    name = record.data.turn
                    self._turns[name] = fold_turn(self._turns.get(name), number, record)
        verifier = Verifier(unit="line", pins=of_turns.pins)
        with at_place(str(journal)):
            for record in verified(lines_of(journal), verifier, force=False):
                if isinstance(record.data, Defined):
                    revision = Revision(name=record.subject, revision=record.version)
                    self._definitions[revision] = record.data.definition
                elif record.kind != "loop" or record.subject == loop:
                    self._records[record.id] = record

    async def turns(self, loop: str, *, turn: str) -> AsyncIterator[TurnReport]:
        if found := self._turns.get(turn):
            yield found.report(found.latest.expires_at)

    async def definition(self, name: str, revision: int) -> DefinitionReply:
        found = self._definitions.get(wanted := Revision(name=name, revision=revision))
        if found is None:
            raise ChangeError("unknown_definition", f"the export has no definition {wanted}")
        return DefinitionReply(revision=revision, definition=found)

    async def explain(
        self, loop: str, *, at_version: int, diverted_by: Diversion | None
    ) -> Explanation:
        explanation = Explanation()
        for version in range(1, at_version + 1):
            record = self._records[f"loop.{loop}.{version}"]
            if isinstance(record.data, Basis):
                on = record.data.definition
                definition = (await self.definition(on.name, on.revision)).definition
            explanation.add(record, definition)
        if diverted_by:
            record = self._records[diverted_by.record]
            explanation.divert(diverted_by, recast(record, Decision), record.data)
        return explanation
