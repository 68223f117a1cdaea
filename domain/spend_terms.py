"""Checks a spend limit's terms, and finds what they would do to a definition's models."""

from collections.abc import Collection, Iterator, Mapping

from ..events.commands import SetSpendLimit
from ..events.definition import BoundDefinition
from ..events.errors import ChangeError, listed, quoted
from ..events.spend_limit import SpendTerms
from ..events.value import recast
from .known_names import unknown
from .prices import has_price
from .windows import check_zone


def terms_of(command: SetSpendLimit) -> SpendTerms:
    select = command.select
    assert select is not None
    if select.all == bool(select.labels or select.selector or select.definition):
        message = "say which loops it covers: a selector or a definition, or all = true, not both"
        raise ChangeError("bad_request", message, field="select")
    if select.percent is not None or select.but or select.revisions:
        message = (
            "a spend limit covers labels, a selector, a definition or all, and no part of those"
        )
        raise ChangeError("bad_request", message, field="select")
    if command.zone is not None:
        check_zone(command.zone)
        if command.per is None:
            message = "a zone says when a window begins, so give `per` too"
            raise ChangeError("bad_request", message, field="zone")
    return recast(command, SpendTerms)


def unknown_limit(name: str) -> ChangeError:
    message = f"there is no spend limit {name}; declare it under [spend_limits.{name}], and apply"
    return ChangeError("unknown_spend_limit", message)


def unknown_definition(name: str, terms: SpendTerms, known: Collection[str]) -> Iterator[str]:
    """Warns if a limit names an unknown definition. That one may yet be defined."""
    if terms.select.definition and (why := unknown("definition", terms.select.definition, known)):
        yield f"the spend limit {name} covers no loop, since {why}"


def warnings_about(
    name: str, terms: SpendTerms, definitions: Mapping[str, BoundDefinition]
) -> Iterator[str]:
    """What would be refused under a limit, in those of the definitions that it may cover."""
    covered = {n: d for n, d in definitions.items() if terms.select.definition in (None, n)}
    unpriced = {
        f"{alias or model.name} of {definition.name}": None
        for definition in covered.values()
        for alias, model in (
            *definition.models.items(),
            *((mode.model_alias, mode.model) for mode in definition.modes),
        )
        if not has_price(model)
    }
    if unpriced:
        yield (
            f"under the spend limit {name}, requests to a model with no price are refused. "
            f"Give a `price`, of 0 if it is free, to {listed([*unpriced])}"
        )
    alias = terms.then_model
    if alias and (lacking := [n for n, d in covered.items() if alias not in d.models]):
        yield (
            f"at the spend limit {name}, requests are refused where there is no model "
            f"{quoted(alias)} to go on with: in {listed(lacking)}"
        )
