"""Answers what the fleet's filters and overrides can name, so that a form can offer it."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from ...domain.known_names import model_names
from ...events.errors import ChangeError
from ...events.loop import Revision
from ...events.model import EFFORTS
from ...events.queries import GetChoices
from ...events.replies import Choices, ChoicesReply
from ..state.journal_view import JournalView
from ..state.ledger import Ledger
from ..state.paging import fitting

_MOST = 500  # of each sort of name
_MOST_VALUES = 100  # a label with more is an id, which nobody picks from a list
_LABELS = f"""
    SELECT unnest(list(key || '=' || value)) FROM (
        SELECT DISTINCT unnest(map_keys(labels)) AS key, unnest(map_values(labels)) AS value
        FROM bases
    ) GROUP BY key HAVING count(*) <= {_MOST_VALUES}"""


@dataclass
class ChoicesQuery:
    journal: JournalView
    ledger: Ledger

    async def choices(self, _: str, query: GetChoices) -> ChoicesReply:
        fleet = self.journal.fleet
        labels, actors = list[str](), list[str]()
        with suppress(ChangeError):  # the index is still being built, and the rest needs none
            await self.ledger.caught_up(with_turns=False)
            labels = [label for (label,) in await self.ledger.rows(_LABELS)]
            actors = [it for (it,) in await self.ledger.rows("SELECT DISTINCT actor FROM records")]
        definitions = ((name, self._of_definition(name)) for name in fleet.definition_names())
        return ChoicesReply(
            definitions=dict(fitting(definitions, _MOST, share=0.5)[0]),
            models=_some([*{*model_names(fleet)}]),
            labels=_some(labels),
            actors=_some(actors),
            teams=_some([*fleet.teams.by_name]),
        )

    def _of_definition(self, name: str) -> Choices:
        """Joins the revisions that loops run on or can get, and the catalogs' entries for them."""
        fleet, in_use = self.journal.fleet, self.journal.census.by_revision
        modes, models = dict[str, tuple[str, ...]](), defaultdict[str, set[str]](set)
        due = fleet.default_revision(name), len(revisions := fleet.revisions(name))
        for number, definition in enumerate(revisions, 1):
            if number in due or in_use.get(Revision(name=name, revision=number)):
                modes |= {mode.name: EFFORTS for mode in definition.modes}
                for alias, model in definition.models.items():
                    models[alias].update(model.supported_efforts)
        for catalog in fleet.catalog_revisions():
            for option in (o for it in catalog.entries if it.agent_type == name for o in it.models):
                models[option.alias].update(option.efforts or [option.default_effort])
        efforts = {alias: tuple(e for e in EFFORTS if e in its) for alias, its in models.items()}
        return Choices(modes=modes, models=efforts, efforts=EFFORTS)


def _some(names: list[str]) -> tuple[str, ...]:
    return fitting(sorted(filter(None, names)), _MOST, share=0.1)[0]
