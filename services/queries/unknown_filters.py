"""Finds the filters of a query that name nothing which the fleet has ever had."""

from ...domain.fleet import Fleet
from ...domain.known_names import mode_names, model_names, unknown
from ...events import queries
from ...events.errors import ChangeError
from ...events.selector import requirements
from ..state.ledger import Ledger

_MOST_NAMES = 1000  # among which a hint is looked for


async def require_known_model(ledger: Ledger, fleet: Fleet, model: str) -> None:
    """Refuses a model that no definition, catalog or turn has ever named."""
    ran = await ledger.rows("SELECT model, alias FROM starts UNION SELECT model, alias FROM ends")
    known = {*model_names(fleet), *(name for row in ran for name in row if name)}
    if why := unknown("model", model, known):
        raise ChangeError("invalid_model", why, field="model")


async def warnings_of(ledger: Ledger, question: queries.Question) -> tuple[str, ...]:
    """Warns of unknown actors and labels. They are not refused, since they may yet appear."""
    if question.after is not None:
        return ()
    found = []
    for actor in question.by if isinstance(question, queries.GetLog) else ():
        if not actor.startswith("loopsteer:"):  # the service's own, which may have been idle
            found.append(await _unknown(ledger, "actor", actor, "SELECT actor FROM records"))
    groups = question.by if isinstance(question, queries.GetUsage) else ()
    labels: list[tuple[str, tuple[str, ...] | None]] = [
        (group.removeprefix("label:"), None) for group in groups if group.startswith("label:")
    ]
    labels += [part[:2] for part in requirements(question.selector)] if question.selector else []
    for key, values in labels[:10]:
        why = await _unknown(ledger, "label", key, "SELECT unnest(map_keys(labels)) FROM bases")
        found.append(why)
        for value in () if why or not values else values[:10]:
            its_values = "SELECT $2 || '=' || labels[$2] FROM bases"
            found.append(await _unknown(ledger, "label", f"{key}={value}", its_values, key))
    return tuple(filter(None, found))


def warnings_of_listing(fleet: Fleet, query: queries.ListLoops) -> tuple[str, ...]:
    """Warns of unknown filters in an empty listing, as before a definition is applied."""
    filters = (
        ("definition", query.definition, fleet.definition_names()),
        ("mode", query.mode, mode_names(fleet)),
        ("model", query.model, model_names(fleet)),
    )
    found = (unknown(what, given, {*known}) for what, given, known in filters if given)
    return tuple(filter(None, found))


async def _unknown(ledger: Ledger, what: str, given: str, names: str, *more: str) -> str | None:
    """`names` is a query of one column."""
    among, parameters = f"FROM ({names}) AS names(name)", [given, *more]
    if await ledger.rows(f"{among} WHERE name = $1 LIMIT 1", parameters):
        return None
    others = f"SELECT DISTINCT name {among} WHERE name != $1 LIMIT {_MOST_NAMES}"
    rows = await ledger.rows(others, parameters)
    return unknown(what, given, {name for (name,) in rows})
