"""Fills in a catalog's entries and checks them. An error names a place, never a value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ..events.catalog import EXPLICIT, HARNESS_MANAGED, CatalogEntry, ModelOption
from ..events.errors import Kind, RuntimeCatalogError
from ..events.model import EFFORTS, NO_EFFORT
from .models import IDENTIFIER_RULE, KNOWN_EFFORTS, is_control, is_identifier, model_fault

CREDENTIALS = {"gateway": "gateway-backed", "native": "native-auth"}
_SOURCES = {credential: source for source, credential in CREDENTIALS.items()}

_IDENTIFIER = f"must be {IDENTIFIER_RULE}"
_DESCRIPTION = "must be one line of at most 256 bytes, with no whitespace at either end"
_PAIRS = "must pair up as gateway with gateway-backed, or native with native-auth"

Breach = tuple[Kind, str, str]  # the kind, the field, and what would work


def checked(entries: Sequence[CatalogEntry]) -> tuple[CatalogEntry, ...]:
    """The entries filled in and in stored order, or RuntimeCatalogError with the entry's index."""
    filled = [_filled(entry) for entry in entries]
    for index, (kind, field, why) in _breaches(filled):
        message = f"entry {index + 1}: {field} {why}"
        raise RuntimeCatalogError(kind, message, field=field, index=index)
    return tuple(sorted(map(_ordered, filled), key=_identity))


def alias_at(option: ModelOption, effort: str) -> str:
    """The target alias of an option at an effort, such as `fast@high`."""
    bare = option.source == "native" or effort == option.default_effort
    return option.alias if bare else f"{option.alias}@{effort}"


def _identity(entry: CatalogEntry) -> tuple[str, str, str]:
    return entry.agent_type, entry.agent_harness, entry.source


def _filled(entry: CatalogEntry) -> CatalogEntry:
    source = entry.source or _SOURCES.get(entry.credential, "")
    return replace(
        entry,
        source=source,
        credential=entry.credential or CREDENTIALS.get(source, ""),
        selection_kind=entry.selection_kind or EXPLICIT,
        models=tuple(_filled_option(option, source) for option in entry.models),
    )


def _filled_option(option: ModelOption, entry_source: str) -> ModelOption:
    source = option.source or _SOURCES.get(option.credential, entry_source)
    return replace(
        option,
        source=source,
        credential=option.credential or CREDENTIALS.get(source, ""),
        default_effort=option.default_effort or NO_EFFORT,
    )


def _ordered(entry: CatalogEntry) -> CatalogEntry:
    options = sorted(entry.models, key=lambda option: option.alias)
    ascending = (replace(o, efforts=tuple(sorted(o.efforts, key=EFFORTS.index))) for o in options)
    return replace(entry, models=tuple(ascending))


def _breaches(entries: Sequence[CatalogEntry]) -> Iterator[tuple[int, Breach]]:
    """Yields the broken rules. Only the first is read, so each check may rely on earlier ones."""
    seen = set()
    for index, entry in enumerate(entries):
        yield from ((index, breach) for breach in _entry_breaches(entry))
        if _identity(entry) in seen:
            why = "repeats an earlier entry's agent type, harness and source"
            yield index, ("duplicate_harness", "agent_harness", why)
        seen.add(_identity(entry))
    yield from _default_breaches(entries)
    yield from _claim_breaches(entries)
    yield from _derived_breaches(entries)


def _entry_breaches(entry: CatalogEntry) -> Iterator[Breach]:
    if not is_identifier(entry.agent_type, inner_spaces=True):
        yield "invalid_identifier", "agent_type", f"{_IDENTIFIER}, inner spaces aside"
    if not is_identifier(entry.agent_harness):
        yield "invalid_identifier", "agent_harness", _IDENTIFIER
    if not _is_profile(entry.profile):
        yield "invalid_identifier", "profile", "must be identifiers joined by /, 128 bytes at most"
    if not _is_description(entry.description):
        yield "invalid_description", "description", _DESCRIPTION
    if entry.credential not in _SOURCES:
        yield "invalid_credential", "credential", f"and source {_PAIRS}; give one or both"
    if entry.source != _SOURCES[entry.credential]:
        yield "invalid_source", "source", f"and credential {_PAIRS}"
    if entry.selection_kind == EXPLICIT:
        yield from _explicit_breaches(entry)
    elif entry.selection_kind != HARNESS_MANAGED or entry.source != "native":
        why = "must be explicit, or harness-managed on a native source"
        yield "invalid_selection_kind", "selection_kind", why
    elif entry.models or entry.default_model or entry.small_model or entry.needs_small_model:
        why = "and the default and small model must be left out of a harness-managed entry"
        yield "invalid_model", "models", why


def _explicit_breaches(entry: CatalogEntry) -> Iterator[Breach]:
    if not entry.models:
        yield "missing_default_model", "models", "must hold at least one model"
    if not entry.default_model:
        yield "invalid_default_model", "default_model", "must name one of the entry's models"
    if not is_identifier(entry.default_model):
        yield "invalid_identifier", "default_model", _IDENTIFIER
    if entry.small_model and not is_identifier(entry.small_model):
        yield "invalid_identifier", "small_model", _IDENTIFIER
    if entry.needs_small_model and not entry.small_model:
        yield "invalid_small_model", "small_model", "must be given, since the entry needs one"
    aliases: set[str] = set()
    for number, option in enumerate(entry.models, 1):
        for kind, field, why in _option_breaches(option, aliases):
            yield kind, field, f"of model {number} {why}"
        aliases.add(option.alias)
    default = entry.option(entry.default_model)
    if default is None or default.source != entry.source:
        why = "must name one of the entry's models that has the entry's source"
        yield "invalid_default_model", "default_model", why
    if entry.needs_small_model and entry.small_model not in aliases:
        yield "invalid_small_model", "small_model", "must name one of the entry's models"


def _option_breaches(option: ModelOption, earlier: set[str]) -> Iterator[Breach]:
    if not is_identifier(option.alias):
        yield "invalid_identifier", "models.alias", _IDENTIFIER
    if not _is_description(option.description):
        yield "invalid_description", "models.description", _DESCRIPTION
    if option.source not in CREDENTIALS:
        yield "invalid_source", "models.source", "must be gateway or native"
    if option.credential not in _SOURCES:
        yield "invalid_credential", "models.credential", "must be gateway-backed or native-auth"
    if CREDENTIALS[option.source] != option.credential:
        yield "invalid_source", "models.source", f"and its credential {_PAIRS}"
    if option.native_small_model and not is_identifier(option.native_small_model):
        yield "invalid_identifier", "models.native_small_model", _IDENTIFIER
    if option.alias in earlier:
        yield "duplicate_alias", "models.alias", "repeats an earlier one"
    if fault := model_fault(option.target):
        field = "models.target.sampling.effort" if fault.of_effort else "models.target"
        yield "invalid_model", field, f"is invalid: {fault}"
    if option.default_effort not in EFFORTS:
        yield "invalid_effort", "default_effort", f"is unknown; {KNOWN_EFFORTS}"
    for place, effort in enumerate(option.efforts):
        if effort not in EFFORTS:
            yield "invalid_effort", "efforts", f"holds an unknown one; {KNOWN_EFFORTS}"
        if effort in option.efforts[:place]:
            yield "duplicate_effort", "efforts", "holds one twice"
    if option.efforts and option.default_effort not in option.efforts:
        yield "invalid_default_effort", "default_effort", "must be among its efforts; unset is none"


def _default_breaches(entries: Sequence[CatalogEntry]) -> Iterator[tuple[int, Breach]]:
    by_agent = defaultdict(list)
    for index, entry in enumerate(entries):
        by_agent[entry.agent_type].append(index)
    for indexes in by_agent.values():
        defaults = [index for index in indexes if entries[index].default]
        if len(defaults) != 1:
            why = "must be true in exactly one entry of this agent type"
            blamed = defaults[1] if defaults else indexes[0]
            yield blamed, ("default_harness_count", "default", why)


def _claim_breaches(entries: Sequence[CatalogEntry]) -> Iterator[tuple[int, Breach]]:
    # Any harnesses may share a gateway alias, but a native alias belongs to one harness.
    owners: dict[str, str | None] = {}
    for index, entry in enumerate(entries):
        claims = [(option.alias, option.source) for option in entry.models]
        if entry.small_model:
            claims.append((entry.small_model, entry.source))
        for alias, source in claims:
            owner = entry.agent_harness if source == "native" else None
            if owners.setdefault(alias, owner) != owner:
                why = "is also claimed elsewhere; a native alias belongs to one harness and source"
                yield index, ("native_alias_conflict", "models.alias", why)


def _derived_breaches(entries: Sequence[CatalogEntry]) -> Iterator[tuple[int, Breach]]:
    derived = [
        (index, alias)
        for index, entry in enumerate(entries)
        for option in entry.models
        for effort in option.efforts
        if (alias := alias_at(option, effort)) != option.alias
    ]
    for index, alias in derived:
        if len(alias.encode()) > 128:
            why = "is over 128 bytes once @effort is added; shorten the alias"
            yield index, ("invalid_identifier", "models.target_alias", why)
    aliases = {option.alias for entry in entries for option in entry.models}
    for index, alias in derived:
        if alias in aliases:
            why = "with @effort added is another model's alias; rename one"
            yield index, ("derived_alias_conflict", "models.alias", why)


def _is_profile(profile: str) -> bool:
    parts = profile.split("/")
    valid = all(is_identifier(part) and part not in (".", "..") for part in parts)
    return valid and len(profile.encode()) <= 128


def _is_description(text: str) -> bool:
    if len(text.encode()) > 256 or text != text.strip():
        return False
    return not any(is_control(c) or c in "\u2028\u2029" for c in text)
