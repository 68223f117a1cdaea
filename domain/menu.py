"""What a loop may run on: the modes, models and efforts of its definition or catalog entry."""

from collections.abc import Mapping

from ..events.catalog import ModelOption, Runtime
from ..events.definition import BoundDefinition
from ..events.errors import ChangeError, listed, quoted
from ..events.loop import FromCatalog, Selection
from ..events.model import EFFORTS, NO_EFFORT, Model
from ..events.value import recast
from .catalog import RuntimeCatalog
from .models import KNOWN_EFFORTS, model_fault


class Menu:
    """The choices of a loop that takes its models from its definition."""

    small_option: ModelOption | None = None

    def __init__(self, definition: BoundDefinition) -> None:
        self.definition = definition
        self.models: Mapping[str, Model] = definition.models
        self.modes: Mapping[str, Selection] = {
            m.name: recast(m, Selection, mode=m.name) for m in definition.modes
        }

    def mode(self, name: str) -> Selection:
        if name not in self.modes:
            names = [*self.modes]
            known = f"its modes are {listed(names[1:])}"
            if not names[1:]:
                known = 'it has only the base mode, ""'
            message = f"{self.definition.name} has no mode {quoted(name)}; {known}"
            raise ChangeError("invalid_mode", message, field="mode", allowed=names)
        return self.modes[name]

    def alias(self, alias: str) -> Model:
        if alias not in self.models:
            known = [*self.models]
            message = (
                f"{self.definition.name} has no model {quoted(alias)}; "
                f"its models are {listed(known)}"
            )
            raise ChangeError("invalid_model", message, field="model", cause="alias", allowed=known)
        return self.models[alias]

    def model(self, wanted: str | Model) -> tuple[Model, str | None]:
        """The descriptor, and its alias if it was picked by one."""
        if isinstance(wanted, str):
            return self.alias(wanted), wanted
        if fault := model_fault(wanted):
            message = f"the model is invalid: {fault}"
            raise ChangeError("invalid_model", message, field="model", cause=fault.field)
        self._check_transport(wanted)
        return wanted, None

    def check_effort(self, effort: str) -> None:
        if effort not in EFFORTS:
            message = f"{quoted(effort)} is no effort; {KNOWN_EFFORTS}"
            raise ChangeError("invalid_effort", message, field="effort", allowed=EFFORTS)

    def efforts(self, model: Model | None, alias: str | None) -> tuple[str, ...]:
        """The efforts that a model of this menu supports, ascending."""
        assert model is not None
        supported = model.supported_efforts
        if alias is not None:
            return supported
        # A descriptor cannot claim more for a declared model than its declaration does.
        known = *self.models.values(), *(mode.model for mode in self.definition.modes)
        declared = [each.at_effort(NO_EFFORT) for each in known if each.key == model.key]
        if model.at_effort(NO_EFFORT) in declared:
            return supported
        return tuple(e for e in supported if all(e in d.supported_efforts for d in declared))

    def runtime(self, selection: Selection) -> Runtime | None:
        return None

    def _check_transport(self, model: Model) -> None:
        if model.transport not in self.definition.transports:
            message = (
                f"{self.definition.name} does not admit that model's provider, api_format and "
                "base_url; add them to its transports"
            )
            raise ChangeError("invalid_model", message, field="model", cause="transport")


class CatalogMenu(Menu):
    """The choices of a loop selected from a catalog: the aliases of its entry and source."""

    def __init__(
        self, definition: BoundDefinition, catalog: RuntimeCatalog, pin: FromCatalog
    ) -> None:
        super().__init__(definition)
        pinned = pin.runtime
        assert pinned.target is not None
        self._catalog, self._pinned = catalog, pinned
        self._entry = next(
            entry
            for entry in catalog.entries_for(pinned.agent_type)
            if (entry.agent_harness, entry.source) == (pinned.agent_harness, pin.entry_source)
        )
        self._options = {o.alias: o for o in self._entry.models if o.source == pinned.source}
        self.small_option = self._options.get(self._entry.small_model)
        self.models = {alias: option.target for alias, option in self._options.items()}
        model, alias = self.model(pinned.model_alias)
        self.modes = {name: Selection.of(name, model, alias, pinned.effort) for name in self.modes}

    def model(self, wanted: str | Model) -> tuple[Model, str | None]:
        if not isinstance(wanted, str):
            known = [*self.models]
            message = f"a loop selected from a catalog takes one of its aliases: {listed(known)}"
            raise ChangeError("invalid_model", message, field="model", cause="alias", allowed=known)
        model = self.alias(wanted)
        if self.definition.transports_listed:
            self._check_transport(model)
        return model, wanted

    def efforts(self, model: Model | None, alias: str | None) -> tuple[str, ...]:
        assert alias is not None
        option = self._options[alias]
        # The catalog resolves efforts without checking the target, so allow those that it gives.
        supported = {option.default_effort, *option.target.supported_efforts}
        if alias == self._pinned.model_alias:
            supported.add(self._pinned.effort)
        return tuple(e for e in option.efforts or [option.default_effort] if e in supported)

    def runtime(self, selection: Selection) -> Runtime:
        assert selection.model_alias is not None
        option = self._options[selection.model_alias]
        return self._catalog.runtime(self._entry, option, selection.effort).as_tuple()


class ManagedMenu(Menu):
    """The choices of a loop whose harness picks the model: only modes."""

    def __init__(self, definition: BoundDefinition, pin: FromCatalog) -> None:
        super().__init__(definition)
        self._runtime = pin.runtime
        self.models = {}
        self.modes = {
            name: Selection(mode=name, model=None, effort=NO_EFFORT) for name in self.modes
        }

    def model(self, wanted: str | Model) -> tuple[Model, str | None]:
        message = "the harness manages this loop's model; only its mode can change"
        raise ChangeError("invalid_model", message, field="model", cause="alias", allowed=())

    def check_effort(self, effort: str) -> None:
        message = "the harness manages this loop's effort; only its mode can change"
        raise ChangeError("invalid_effort", message, field="effort", allowed=())

    def efforts(self, model: Model | None, alias: str | None) -> tuple[str, ...]:
        return (NO_EFFORT,)

    def runtime(self, selection: Selection) -> Runtime:
        return self._runtime
