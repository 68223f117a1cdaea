"""Checks a definition, and binds it: every mode gets its own model, effort, tools and limits."""

from collections.abc import Sequence

from msgspec.structs import astuple

from ..events import limits
from ..events.definition import BoundDefinition, BoundMode, Defined, Definition, Mode, ToolLimits
from ..events.errors import DefinitionError, Kind, listed, quoted
from ..events.model import EFFORTS, NO_EFFORT, NO_MODEL, Model, Transport
from ..events.record import encode
from ..events.value import recast
from .fallbacks import checked_failover, checked_fallbacks
from .guard import checked_guard
from .models import (
    IDENTIFIER_RULE,
    KNOWN_EFFORTS,
    is_blank,
    is_endpoint,
    is_identifier,
    lacks_effort,
    model_fault,
)

DEFAULT_LIMITS = ToolLimits(iterations=25, calls=100, parallel=8)
_LIMITS_RULE = "tool limits cannot be negative, and result_bytes is 0 or at least 256"


def bind(definition: Definition) -> BoundDefinition:
    """Raises DefinitionError for the first rule that the definition breaks."""
    if is_blank(definition.name):
        raise DefinitionError("missing_name", "a definition needs a name", field="name")
    for alias, model in definition.models.items():
        check_alias(alias, model)
    base = _base_mode(definition)
    modes = {"": base}
    for mode in definition.modes:
        if is_blank(mode.name):
            raise DefinitionError("invalid_mode", "a mode needs a name", field="mode.name")
        if mode.name in modes:
            message = f"mode {quoted(mode.name)} is declared twice"
            raise DefinitionError("duplicate_mode", message, field="mode.name")
        modes[mode.name] = _declared_mode(definition, mode, base)
    _check_initial_mode(definition)
    if definition.idle is not None and not 0 < definition.idle <= limits.DURATION:
        message = "idle is a number of seconds above 0, and of 100 years at most"
        raise DefinitionError("invalid_idle", message, field="idle")
    transports = _admitted(definition, [*modes.values()])
    for bound in modes.values():
        _check_pair(bound)
    return recast(
        definition,
        BoundDefinition,
        transports=transports,
        transports_listed=definition.transports is not None,
        modes=tuple(modes.values()),
        fallbacks=checked_fallbacks(definition),
        failover=checked_failover(definition.failover),
        guard=checked_guard(definition.guard),
    )


def define(definition: Definition) -> Defined:
    """The event for a definition, if it binds and fits a record."""
    event = Defined(definition=bind(definition))
    # Every mode repeats what it inherits, so a small body can bind to gigabytes: stop early.
    size = 0
    for mode in event.definition.modes:
        size += len(encode(mode))
        limits.check_size("the bound definition", size, limits.RECORD, "bytes or more")
    limits.check_size("the bound definition", len(encode(event)), limits.RECORD)
    return event


def check_alias(alias: str, model: Model) -> None:
    if not is_identifier(alias):
        message = f"{quoted(alias)} is no valid alias: use {IDENTIFIER_RULE}"
        raise DefinitionError("invalid_model", message, field="models", cause="alias")
    if fault := model_fault(model):
        message = f"model {quoted(alias)}: {fault}"
        raise DefinitionError("invalid_model", message, field="models", cause=fault.field)


def _base_mode(definition: Definition) -> BoundMode:
    model, alias = _model(definition, definition.model, "invalid_model", "model", "the model")
    effort = definition.effort or model.sampling.effort
    if effort not in EFFORTS:
        message = f"{quoted(effort)} is no effort; {KNOWN_EFFORTS}"
        raise DefinitionError("invalid_effort", message, field="effort", allowed=EFFORTS)
    if _are_invalid(definition.tool_limits):
        raise DefinitionError("invalid_tool_limits", _LIMITS_RULE, field="tool_limits")
    return BoundMode(
        name="",
        model=model.at_effort(effort),
        model_alias=alias,
        effort=effort,
        tools=(tools := _tools(definition.tools, "tools", "the definition")),
        patterns=_globs(tools),
        tool_limits=_inherit(definition.tool_limits, DEFAULT_LIMITS),
        instructions="",
    )


def _declared_mode(definition: Definition, mode: Mode, base: BoundMode) -> BoundMode:
    where = f"mode {quoted(mode.name)}"
    model, alias = base.model, base.model_alias
    if mode.model is not None and mode.model != NO_MODEL:
        model, alias = _model(definition, mode.model, "invalid_mode", "mode.model", where)
    effort = base.effort if mode.effort in ("", NO_EFFORT) else mode.effort
    if effort not in EFFORTS:
        message = f"{where}: {quoted(effort)} is no effort; {KNOWN_EFFORTS}"
        raise DefinitionError("invalid_mode", message, field="mode", allowed=EFFORTS)
    if _are_invalid(mode.tool_limits):
        raise DefinitionError("invalid_mode", f"{where}: {_LIMITS_RULE}", field="mode")
    tools = base.tools if mode.tools is None else _tools(mode.tools, "mode.tools", where)
    return BoundMode(
        name=mode.name,
        model=model.at_effort(effort),
        model_alias=alias,
        effort=effort,
        tools=tools,
        patterns=base.patterns if mode.tools is None else _globs(tools),
        tool_limits=_inherit(mode.tool_limits, base.tool_limits),
        instructions=mode.instructions,
    )


def _model(
    definition: Definition, model: str | Model, kind: Kind, field: str, where: str
) -> tuple[Model, str | None]:
    if isinstance(model, str):
        if model not in definition.models:
            aliases = [*definition.models]
            message = f"{where}: {quoted(model)} is no alias; the aliases are {listed(aliases)}"
            raise DefinitionError(kind, message, field=field, cause="alias", allowed=aliases)
        return definition.models[model], model
    fault = model_fault(model)
    if fault is None:
        return model, None
    if fault.of_effort:
        raise DefinitionError(kind, f"{where}: {fault}", field=f"{field}.sampling.effort")
    raise DefinitionError(kind, f"{where}: {fault}", field=field, cause=fault.field)


def _are_invalid(given: ToolLimits) -> bool:
    return min(astuple(given)) < 0 or 0 < given.result_bytes < 256


def _inherit(own: ToolLimits, base: ToolLimits) -> ToolLimits:
    fields = ToolLimits.__struct_fields__
    return ToolLimits(**{name: getattr(own, name) or getattr(base, name) for name in fields})


def _tools(names: Sequence[str], field: str, where: str) -> tuple[str, ...]:
    if any(map(is_blank, names)):
        raise DefinitionError("invalid_tool", f"{where} has a tool with no name", field=field)
    return tuple(dict.fromkeys(names))


def _globs(tools: Sequence[str]) -> tuple[str, ...]:
    return tuple(tool for tool in tools if "*" in tool or "?" in tool)


def _check_initial_mode(definition: Definition) -> None:
    initial, names = definition.initial_mode, [mode.name for mode in definition.modes]
    if names and not initial:
        message = f"initial_mode must name one of the modes: {listed(names)}"
        raise DefinitionError("missing_initial_mode", message, field="initial_mode", allowed=names)
    if initial and initial not in names:
        message = f"initial_mode {quoted(initial)} is not declared; the modes are {listed(names)}"
        raise DefinitionError("invalid_initial_mode", message, field="initial_mode", allowed=names)


def _admitted(definition: Definition, modes: Sequence[BoundMode]) -> tuple[Transport, ...]:
    others = [("mode.model", f"mode {quoted(m.name)}", m.model) for m in modes[1:]]
    others += [("models", f"model {quoted(a)}", m) for a, m in sorted(definition.models.items())]
    base = modes[0].model.transport
    if definition.transports is None:
        return tuple(dict.fromkeys([base, *(model.transport for *_, model in others)]))
    given = definition.transports or [base]
    admitted = set(given)
    if len(admitted) < len(given):
        message = "a transport is listed twice"
        raise DefinitionError("duplicate_context_transport", message, field="transports")
    if base not in admitted:
        message = "transports must list the model's own provider, api_format and base_url"
        raise DefinitionError("invalid_context_transport", message, field="transports")
    for field, where, model in others:
        if model.transport not in admitted:
            message = (
                f"{where} has a provider, api_format and base_url that transports does not list"
            )
            raise DefinitionError("invalid_mode_binding", message, field=field, cause="transport")
    return tuple(transport for transport in given if not _may_hold_a_key(transport.base_url))


def _may_hold_a_key(url: str) -> bool:
    """Whether a URL may hold a secret. No valid model has one, so the record can omit it."""
    return any(mark in url for mark in "@?#") and not is_endpoint(url)


def _check_pair(mode: BoundMode) -> None:
    supported = mode.model.supported_efforts
    if mode.effort not in supported:
        name = mode.model_alias or quoted(mode.model.name)
        where = f"mode {quoted(mode.name)}: " if mode.name else ""
        field = "mode.effort" if mode.name else "effort"
        message = where + lacks_effort(name, supported, mode.effort)
        message += ", which is what leaving `effort` out means" * (mode.effort == NO_EFFORT)
        raise DefinitionError("invalid_effort", message, field=field, allowed=supported)
