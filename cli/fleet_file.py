"""Reads and checks TOML files of models, definitions, catalogs, spend limits and teams."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..client.wire.vendors import VENDORS
from ..domain.binding import check_alias, define
from ..domain.catalog import RuntimeCatalog
from ..domain.mistakes import definition_mistakes, model_mistakes
from ..domain.spend_terms import terms_of
from ..domain.team_checks import check_teams
from ..events import limits
from ..events.catalog import CatalogEntry
from ..events.commands import Define, PublishCatalog, SetSpendLimit
from ..events.definition import BoundDefinition, Definition
from ..events.errors import ChangeError, at_place, listed, quoted
from ..events.model import Model
from ..events.override import Select
from ..events.parsing import convert
from ..events.record import encode
from ..events.spend_limit import LimitTable
from ..events.subjects import check_name
from ..events.team import Team
from ..events.value import recast

_SECTIONS = ("models", "definitions", "catalogs", "spend_limits", "teams")
_NAMES = ("provider", "name", "base_url", "api_format", "tools", "members", "agents", "definitions")
_HOMES = {name: vendor.home for name, vendor in VENDORS.items()}
_COMMAND_FIELDS = 2 * limits.KIB  # room for a reason, an id and a deadline
_NOT_TOML = {  # a common mistake in a line, and its remedy
    r"^\s*```": "take out the lines with ```, which belong to Markdown",
    r"=\s*(\d+,\d|\.\d|\$\d)": "write a number with digits and a point, as in 0.25",
    r"[{,.]\s*score:|^\s*score:": 'put the name of a score in quotes, as in "score:helpful"',
    r"\{\s*$": "a table in braces stands on one line",
    r'=\s*"[^"]*\\[^"\\bfnrtu]': "write a path with /, and any other backslash twice",
}

_File = tuple[dict[str, dict[str, Any]], dict[str, Model]]  # its sections, and its models


class FleetFile(NamedTuple):
    definitions: dict[str, tuple[Definition, BoundDefinition]]
    catalogs: dict[str, RuntimeCatalog]
    spend_limits: dict[str, SetSpendLimit]
    teams: dict[str, Team]


def load(*paths: Path) -> FleetFile:
    """Reads files and folders. Raises ChangeError, with the file, the place and the cause."""
    files = {file: _read(file) for file in _files(paths)}
    fleet, declared_in = FleetFile({}, {}, {}, {}), dict[tuple[str, str], Path]()
    for path, (sections, own) in files.items():
        with at_place(str(path)):
            models = _shared_models(files, bool(own)) | own if _uses_models(sections) else own
            for section, name in ((s, n) for s in _SECTIONS[1:] for n in sections[s]):
                if declared_in.setdefault((section, name), path) != path:
                    raise _bad(f"{section}.{name} is in {declared_in[section, name]} too; keep one")
            for name, table in sections["definitions"].items():
                fleet.definitions[name] = _definition(
                    name, _with_system_file_read(name, table, path), models
                )
            for name, tables in sections["catalogs"].items():
                fleet.catalogs[name] = _catalog(name, tables, models)
            for name, table in sections["spend_limits"].items():
                fleet.spend_limits[name] = _spend_limit(name, table)
            teams = {n: convert(it, Team, f"teams.{n}") for n, it in sections["teams"].items()}
            fleet.teams.update(teams)
            check_teams(teams, fleet.teams)
    if not declared_in:
        with at_place(", ".join(map(str, paths))):
            raise _bad(
                "there is nothing to apply; add a [definitions.NAME] or [[catalogs.NAME]] table"
            )
    return fleet


def _files(paths: Iterable[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        inside = sorted(path.rglob("*.toml")) if path.is_dir() else [path]
        for file in inside:
            if not any(part.startswith(".") for part in file.relative_to(path).parts):
                found.setdefault(file.resolve(), file)
    return [*found.values()]


def _read(path: Path) -> _File:
    with at_place(str(path)):
        sections, models = _sections(path), {}
        for alias, table in sections["models"].items():
            _check_undotted(alias, table)
            models[alias] = convert(table, Model, f"models.{alias}")
            with at_place(f"models.{alias}"):
                check_alias(alias, models[alias])
                _refuse(model_mistakes(models[alias], _HOMES))
        return sections, models


def _uses_models(sections: Mapping[str, Any]) -> bool:
    return bool(sections["definitions"] or sections["catalogs"])


def _shared_models(files: Mapping[Path, _File], has_own: bool) -> dict[str, Model]:
    """Returns the models of the files that hold only models.

    If there are no such files, a file with no models of its own may use any file's.
    """
    shared: dict[str, tuple[Model, Path]] = {}
    lenders = {
        path: models for path, (sections, models) in files.items() if not _uses_models(sections)
    }
    if not (lenders or has_own):
        lenders = {path: models for path, (_, models) in files.items()}
    for path, models in lenders.items():
        for alias, model in models.items():
            if shared.setdefault(alias, (model, path))[0] != model:
                raise _bad(f"models.{alias} differs between {shared[alias][1]} and {path}")
    return {alias: model for alias, (model, _) in shared.items()}


def _with_system_file_read(name: str, table: Any, beside: Path) -> Any:
    if not isinstance(table, dict) or "system_file" not in table:
        return table
    place, table = f"definitions.{name}.system_file", {**table}
    file = beside.parent / convert(table.pop("system_file"), str, place).strip()
    with at_place(place):
        if "system" in table:
            raise _bad("give system or system_file, not both")
        if not file.is_file():
            mangled = "\\" in str(file) or not str(file).isprintable()
            raise _bad(f"there is no file {file}" + "; write a path with /" * mangled)
        try:
            with file.open(encoding="utf-8-sig") as text:
                system = text.read(limits.DOCUMENT + 1)
        except UnicodeDecodeError:
            system = "\0"
        if "\0" in system:
            raise _bad(f"{file} is not UTF-8; save it as UTF-8")
        if not system.strip():
            raise _bad(f"{file} is empty; for no system text, leave system_file out")
        limits.check_size(str(file), len(system), limits.DOCUMENT, "characters or more")
    return table | {"system": system}


def _sections(path: Path) -> dict[str, dict[str, Any]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.FLEET_FILE + 1)
        if len(text) > limits.FLEET_FILE:
            raise ChangeError(
                "too_large", f"the limit is {limits.FLEET_FILE:,} characters; split it"
            )
        document = _trimmed(tomllib.loads(text))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _bad(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise _bad(f"this is not valid TOML: {error}{_cause_of(text, str(error))}") from None
    for name, section in document.items():
        if name not in _SECTIONS:
            raise _bad(f"{quoted(name)} is no section; the sections are {listed(_SECTIONS)}")
        if not isinstance(section, dict):
            raise _bad(f"{name} holds named tables, as in [{name}.NAME]")
    return {name: document.get(name, {}) for name in _SECTIONS}


def _trimmed(value: Any, key: str = "") -> Any:
    """Strips the spaces around names and URLs, which come from pasting."""
    if isinstance(value, dict):
        return {name: _trimmed(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_trimmed(item, key) for item in value]
    return value.strip() if isinstance(value, str) and key in _NAMES else value


def _refuse(mistakes: Iterable[str]) -> None:
    for mistake in mistakes:
        raise _bad(mistake)


def _cause_of(text: str, error: str) -> str:
    """Returns a hint for a TOML error: a common mistake, or an odd character like a curly quote."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        line = text.split("\n")[int(place[1]) - 1]
        if not (found := line[int(place[2]) - 1 :][:1]).isascii():
            return f"; the character there is a {unicodedata.name(found, 'control character')}"
        for pattern, advice in _NOT_TOML.items():
            if re.search(pattern, line):
                return f"; {advice}"
    return ""


def _check_undotted(alias: str, table: Any) -> None:
    for key, value in table.items() if isinstance(table, dict) else ():
        if isinstance(value, dict) and "provider" in value and key not in Model.__struct_fields__:
            raise _bad(f'an alias with a dot in it needs quotes: [models."{alias}.{key}"]')


def _definition(
    name: str, table: Any, models: Mapping[str, Model]
) -> tuple[Definition, BoundDefinition]:
    place = f"definitions.{name}"
    with at_place(place):
        check_name(name)
        if not isinstance(table, dict):
            raise _bad(f"a definition is one table, [{place}]")
        if isinstance(table.get("modes"), dict):
            raise _bad(f"each mode is a table with a name, under [[{place}.modes]]")
        if table.get("name", name) != name:
            raise _bad("its name is the table's; leave `name` out")
    wanted = convert(table.get("models", [*models]), list[str], f"{place}.models")
    with at_place(f"{place}.models"):
        offered = {alias: _model(alias, models) for alias in wanted}
    definition = convert(table | {"name": name, "models": {}}, Definition, place)
    definition = replace(definition, models=offered)
    with at_place(place):
        _check_size(Define(definition=definition))
        bound = define(definition).definition
        _refuse(definition_mistakes(table, bound))
        _refuse(mistake for mode in bound.modes for mistake in model_mistakes(mode.model, _HOMES))
        return definition, bound


def _catalog(name: str, tables: Any, models: Mapping[str, Model]) -> RuntimeCatalog:
    place = f"catalogs.{name}"
    with at_place(place):
        check_name(name)
        if not isinstance(tables, list):
            raise _bad(f"each entry is a table with double brackets, [[{place}]]")
    entries = []
    for number, table in enumerate(tables, 1):
        with at_place(f"{place}: entry {number}"):
            entries.append(convert(_with_targets(table, models), CatalogEntry))
    with at_place(place):
        try:
            catalog = RuntimeCatalog(entries)
        except ChangeError as error:
            entry = entries[error.index or 0]
            named = (
                f" (agent type {quoted(entry.agent_type)}, harness {quoted(entry.agent_harness)}):"
            )
            error.message = error.message.replace(":", named, 1)
            raise
        _refuse(
            s
            for entry in entries
            for option in entry.models
            for s in model_mistakes(option.target, _HOMES)
        )
        _check_size(PublishCatalog(entries=catalog.entries))
    return catalog


def _spend_limit(name: str, table: Any) -> SetSpendLimit:
    place = f"spend_limits.{name}"
    given = convert(table, LimitTable, place)
    with at_place(place):
        check_name(name)
        terms_of(command := recast(given, SetSpendLimit, select=recast(given, Select)))
    return command


def _with_targets(entry: Any, models: Mapping[str, Model]) -> Any:
    """Replaces each target that is an alias of [models]. Anything misshapen is left as it is."""
    options = entry.get("models") if isinstance(entry, dict) else None
    for option in options if isinstance(options, list) else ():
        if isinstance(option, dict) and isinstance(option.get("target"), str):
            option["target"] = _model(option["target"], models)
    return entry


def _model(alias: str, models: Mapping[str, Model]) -> Model:
    if alias not in models:
        message = f"there is no [models] table {quoted(alias)}; the file has {listed([*models])}"
        raise ChangeError("invalid_model", message, field="models", cause="alias")
    return models[alias]


def _check_size(command: Define | PublishCatalog) -> None:
    limits.check_size("its command", len(encode(command)) + _COMMAND_FIELDS, command.size_limit)


def _bad(message: str) -> ChangeError:
    return ChangeError("bad_request", message)
