"""A runtime catalog: which harness, model and effort a parent may give each type of agent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ..events.catalog import HARNESS_MANAGED, CatalogEntry, CatalogPublished, ModelOption, Runtime
from ..events.errors import RuntimeCatalogError, listed
from ..events.model import NO_EFFORT
from ..events.parsing import convert
from ..events.value import recast
from .catalog_checks import CREDENTIALS, alias_at, checked
from .digests import RuntimeIdentity, catalog_digest


class ResolvedRuntime(Runtime, frozen=True, kw_only=True):
    """A runtime with the identity behind its digest, and the entry that it came from."""

    identity: RuntimeIdentity
    entry: CatalogEntry

    def as_tuple(self) -> Runtime:
        return recast(self, Runtime)


@dataclass(frozen=True, init=False)
class RuntimeCatalog:
    entries: tuple[CatalogEntry, ...]
    digest: str

    def __init__(self, entries: Iterable[CatalogEntry | Mapping[str, Any]] = ()) -> None:
        """Takes entries, or dicts of their fields. Raises RuntimeCatalogError for a broken rule."""
        given = [e if isinstance(e, CatalogEntry) else convert(e, CatalogEntry) for e in entries]
        object.__setattr__(self, "entries", checked(given))
        object.__setattr__(self, "digest", catalog_digest(self.entries))

    @classmethod
    def stored(cls, published: CatalogPublished) -> Self:
        """A catalog from its record, which is not validated again."""
        catalog = cls()
        object.__setattr__(catalog, "entries", published.entries)
        object.__setattr__(catalog, "digest", published.digest)
        return catalog

    @property
    def published(self) -> CatalogPublished:
        return CatalogPublished(digest=self.digest, entries=self.entries)

    def entries_for(self, agent: str) -> tuple[CatalogEntry, ...]:
        return tuple(entry for entry in self.entries if entry.agent_type == agent)

    def resolve(
        self,
        agent: str,
        *,
        harness: str | None = None,
        source: str | None = None,
        alias: str | None = None,
        effort: str | None = None,
    ) -> ResolvedRuntime:
        """The runtime for an agent. An effort of None means the model's default."""
        candidates = self._candidates(agent, harness, source, alias)
        entry = next((e for e in candidates if not alias or e.option(alias)), None)
        if entry is None:
            raise _unknown_model(candidates)
        if entry.selection_kind == HARNESS_MANAGED:
            if effort is not None:
                message = "the harness manages this agent's model, so leave the effort out"
                raise RuntimeCatalogError("incompatible_effort", message, field="effort")
            return self.runtime(entry, None, NO_EFFORT)
        option = entry.option(alias or entry.default_model)
        assert option is not None
        if not alias and source and option.source != source:
            option = next(o for o in entry.models if o.source == source)
        if effort is not None and effort not in option.efforts:
            hint = f"lists the efforts {listed(option.efforts)}"
            message = f"that model {hint if option.efforts else 'lists no efforts; leave it out'}"
            raise RuntimeCatalogError(
                "incompatible_effort", message, field="effort", allowed=option.efforts
            )
        if source and option.source != source:
            message = "that model is on the other source"
            raise RuntimeCatalogError("unknown_source", message, field="source")
        return self.runtime(entry, option, effort or option.default_effort)

    def resolve_target(
        self,
        agent: str,
        *,
        effort: str,
        harness: str | None = None,
        source: str | None = None,
        target_alias: str | None = None,
    ) -> ResolvedRuntime:
        """The reverse of `resolve`: from what a harness reports, back to the tuple."""
        effort = effort or NO_EFFORT
        candidates = self._candidates(agent, harness, source, target_alias)
        for entry in candidates:
            if entry.selection_kind == HARNESS_MANAGED and not target_alias and effort == NO_EFFORT:
                return self.runtime(entry, None, effort)
            for option in entry.models:
                if target_alias in (option.alias, alias_at(option, effort)):
                    harness, alias = entry.agent_harness, option.alias
                    return self.resolve(
                        agent, harness=harness, source=source, alias=alias, effort=effort
                    )
        raise _unknown_model(candidates)

    def runtime(
        self, entry: CatalogEntry, option: ModelOption | None, effort: str
    ) -> ResolvedRuntime:
        """The tuple for one of an entry's options; for a harness-managed entry, None."""
        origin = option or entry
        alias = alias_at(option, effort) if option else ""
        identity = RuntimeIdentity(
            profile=entry.profile,
            catalog_digest=self.digest,
            source=origin.source,
            selection_kind=entry.selection_kind,
            model_alias=alias,
            target_provider=option.target.provider if option else "",
            target_model=option.target.name if option else "",
            effort=effort,
        )
        return recast(
            entry,
            ResolvedRuntime,
            source=origin.source,
            credential=origin.credential,
            model_alias=option.alias if option else "",
            target_alias=alias,
            native_small_model=option.native_small_model if option else "",
            target=option.target if option else None,
            effort=effort,
            identity_digest=identity.digest,
            identity=identity,
            entry=entry,
        )

    def _candidates(
        self, agent: str, harness: str | None, source: str | None, alias: str | None
    ) -> list[CatalogEntry]:
        if not agent:
            raise self._unknown_agent()
        if source and source not in CREDENTIALS:
            message, allowed = "a source is gateway or native", [*CREDENTIALS]
            raise RuntimeCatalogError("invalid_source", message, field="source", allowed=allowed)
        entries = self.entries_for(agent)
        chosen = harness or next((e.agent_harness for e in entries if e.default), None)
        found = [entry for entry in entries if entry.agent_harness == chosen]
        if source:
            found = [e for e in found if source in {e.source, *(o.source for o in e.models)}]
            found.sort(key=lambda entry: entry.source != source)
        elif not alias:
            found = [entry for entry in found if entry.default] or found
        if found:
            return found
        if source:
            message = "the catalog has no entry for that agent, harness and source"
            raise RuntimeCatalogError("unknown_source", message, field="source")
        if harness:
            known = sorted({entry.agent_harness for entry in entries})
            message = f"that agent has no entry on that harness; its harnesses are {listed(known)}"
            raise RuntimeCatalogError(
                "unknown_harness", message, field="agent_harness", allowed=known
            )
        raise self._unknown_agent()

    def _unknown_agent(self) -> RuntimeCatalogError:
        known = sorted({entry.agent_type for entry in self.entries})
        message = f"the catalog has no such agent type; it has {listed(known)}"
        return RuntimeCatalogError("unknown_agent", message, field="agent_type", allowed=known)


def _unknown_model(candidates: list[CatalogEntry]) -> RuntimeCatalogError:
    known = sorted({option.alias for entry in candidates for option in entry.models})
    message = f"that harness has no such model; its aliases are {listed(known)}"
    return RuntimeCatalogError("unknown_model", message, field="model_alias", allowed=known)
