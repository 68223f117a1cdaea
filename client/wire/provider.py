"""Where a turn's model is, which API and key go there, and which effort it is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from ...events.errors import listed, quoted
from ...events.model import API_FORMATS, LOOPBACK, NO_EFFORT, Model
from ...transport.environment import variable
from . import vendors
from .credentials import Environment, canonical, same_endpoint
from .vendors import ANTHROPIC, OPENAI, Api, Vendor

_ONLY: dict[str, Api] = {
    "openai-chat": "chat",
    "openai-responses": "responses",
    "anthropic": "anthropic",
}
_AZURE_API_VERSION = "2025-04-01-preview"  # the dated one that takes an effort
_DEPLOYMENTS = "/openai/deployments/"
NO_KEY = "none"


class CannotEnforce(Exception):
    """The run would not be what the turn's record says, so it is refused."""


@dataclass(frozen=True, kw_only=True)
class Provider:
    model: Model
    vendor: Vendor
    apis: tuple[Api, ...]  # the usual one first
    url: str
    key: str = field(repr=False)
    takes_environment: bool  # whether the SDK's environment variables are for this URL
    effort: str | None  # None is sent as nothing, to a model that takes no effort

    @classmethod
    def at(cls, model: Model, effort: str, keys: Mapping[str, str]) -> Self:
        vendor = vendors.VENDORS.get(model.provider, vendors.UNKNOWN)
        if not (url := model.base_url or vendor.home):
            raise CannotEnforce(f"the model {quoted(model.name)} needs a base_url")
        apis = _apis(model, url)
        own, other = (ANTHROPIC, OPENAI) if "anthropic" in apis else (OPENAI, ANTHROPIC)
        is_azure_resource = model.provider == "azure" and not urlsplit(url).path.strip("/")
        return cls(
            model=model,
            vendor=vendor,
            apis=apis,
            url=f"{url.rstrip('/')}/openai/v1" if is_azure_resource else url,
            key=_key(url, keys, vendor, (own, other)),
            takes_environment=own.is_for(url),
            effort=_effort(model, effort, "anthropic" in apis),
        )

    @property
    def endpoint(self) -> str:
        return canonical(self.url)

    def url_for(self, path: str) -> str:
        """Azure serves only Chat Completions under a deployment, and the rest under `/openai`."""
        if self._is_azure_deployment and path != "/chat/completions":
            return f"{self.url.partition(_DEPLOYMENTS)[0]}/openai{path}"
        return self.url.rstrip("/") + path

    @property
    def reasons(self) -> bool:
        return self.effort not in (None, NO_EFFORT)

    @property
    def tools_need_responses(self) -> bool:
        return (
            self.reasons
            and self.model.provider in ("openai", "azure")
            and bool(vendors.OPENAI_TOOLS_NEED_RESPONSES.search(self.model.name))
        )

    def api(self, *, with_tools: bool) -> Api:
        """The API in which a framework should write its request."""
        if with_tools and self.tools_need_responses and not self.model.api_format:
            return "responses"
        return self.apis[0]

    @property
    def environment_headers(self) -> dict[str, str]:
        own = ANTHROPIC if "anthropic" in self.apis else OPENAI
        return own.headers if self.takes_environment else {}

    @property
    def key_header(self) -> tuple[str, str]:
        if "anthropic" in self.apis:
            return "x-api-key", self.key
        return ("api-key", self.key) if self.query else ("authorization", f"Bearer {self.key}")

    @property
    def query(self) -> dict[str, str]:
        """The query that the URL needs: Azure's older URLs take an API version."""
        if self._is_azure_deployment:
            return {"api-version": variable("OPENAI_API_VERSION") or _AZURE_API_VERSION}
        return {}

    @property
    def _is_azure_deployment(self) -> bool:
        return self.model.provider == "azure" and _DEPLOYMENTS in self.url


def unsteerable_tool(tool: str) -> CannotEnforce:
    return CannotEnforce(
        f"{quoted(tool)} does not run as a function here, so the turn's limits cannot hold for it; "
        "give the agent a function tool instead"
    )


def _apis(model: Model, url: str) -> tuple[Api, ...]:
    declared = model.api_format or ("anthropic" if model.provider == "anthropic" else "")
    if declared and declared not in API_FORMATS:
        raise CannotEnforce(f"the api_format {quoted(declared)} is none of {listed(API_FORMATS)}")
    if declared in _ONLY:
        return (_ONLY[declared],)
    if not declared and model.provider == "openai" and same_endpoint(url, OPENAI.home):
        return "responses", "chat"
    return "chat", "responses"


def _key(url: str, keys: Mapping[str, str], vendor: Vendor, usual: Sequence[Environment]) -> str:
    environments = [*filter(None, [vendor.environment]), *usual]
    given = [key.strip() for endpoint, key in keys.items() if same_endpoint(endpoint, url)]
    if key := next(filter(None, given or (each.key_for(url) for each in environments)), None):
        return key
    if urlsplit(url).hostname in LOOPBACK or not vendor.needs_key:
        return NO_KEY
    remedy = f"pass keys={{{url!r}: …}}"
    for each in environments:
        if each.is_for(url):
            raise CannotEnforce(f"there is no key for {url}; set {each.key_variable}, or {remedy}")
    for each in environments:
        if not each.is_for(each.home):
            raise CannotEnforce(
                f"there is no key for {url}, since {each.url_variable} says that "
                f'{each.key_variable} is for another endpoint; declare base_url = "{each.url}" '
                f"on the model, or {remedy}"
            )
    if own := vendor.environment:
        remedy = f"set {own.url_variable} to it and {own.key_variable}, or {remedy}"
    raise CannotEnforce(f"there is no key for {url}; {remedy}")


def _effort(model: Model, effort: str, on_anthropics_api: bool) -> str | None:
    name = model.name
    if effort == NO_EFFORT:
        # Send `none` only to a model that can reason. Others reject the field.
        if not (model.caps.thinking or any(each != NO_EFFORT for each in model.efforts or ())):
            return None
        if on_anthropics_api and vendors.CLAUDE_ALWAYS_THINKING.search(name):
            raise CannotEnforce(f"{quoted(name)} always thinks; take none out of its efforts")
    elif on_anthropics_api:
        if model.caps.thinking_dialect == "budget" or vendors.CLAUDE_WITH_BUDGET.search(name):
            raise CannotEnforce(
                f"{quoted(name)} takes a token budget, which is no effort; use the effort none"
            )
        if effort == "minimal":
            raise CannotEnforce("Anthropic's API has no effort minimal; use low")
    return effort
