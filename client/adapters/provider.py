"""Where a turn's model is, which key may go there, and what its requests must hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from ...events.errors import listed, quoted
from ...events.model import LOOPBACK, NO_EFFORT, Model
from ..turns.turn import Turn
from .credentials import ANTHROPIC, OPENAI, Environment, same_endpoint

Api = Literal["chat", "responses", "anthropic"]

_APIS: dict[str, Api] = {
    "openai": "chat",
    "openai-chat": "chat",
    "openai-responses": "responses",
    "anthropic": "anthropic",
}
_HOMES: dict[str, tuple[str, Api]] = {
    "openai": (OPENAI.home, "responses"),
    "anthropic": (ANTHROPIC.home, "anthropic"),
}
# With these a provider runs tools of its own, or swaps in a stored prompt.
_PROVIDER_SIDE = ("web_search_options", "mcp_servers", "prompt")


class CannotEnforce(Exception):
    """The run would not be what the turn's record says, so it is refused."""


@dataclass(frozen=True, kw_only=True)
class Provider:
    model: Model
    api: Api
    url: str
    key: str = field(repr=False)
    is_home: bool  # the provider's own endpoint
    takes_environment: bool  # whether what its SDK reads from the environment is meant for it
    effort: str | None  # None is sent as nothing, to a model that takes no effort

    @classmethod
    def of(cls, turn: Turn, keys: Mapping[str, str]) -> Self:
        model = turn.model
        if model is None:
            raise CannotEnforce(
                f"the harness manages the model of {turn.handle.id}, so there is none to call"
            )
        home, home_api = _HOMES.get(model.provider, ("", "chat"))
        url = model.base_url or home
        if not url:
            raise CannotEnforce(f"the model {quoted(model.name)} needs a base_url")
        if model.api_format and model.api_format not in _APIS:
            raise CannotEnforce(
                f"the api_format {quoted(model.api_format)} is none of {listed([*_APIS])}"
            )
        is_home = same_endpoint(url, home)
        usual: Api = home_api if is_home or home_api == "anthropic" else "chat"
        api = _APIS.get(model.api_format, usual)
        own, other = (ANTHROPIC, OPENAI) if api == "anthropic" else (OPENAI, ANTHROPIC)
        return cls(
            model=model,
            api=api,
            url=url,
            key=_key(url, keys, (own, other)),
            is_home=is_home,
            takes_environment=own.is_for(url),
            effort=_effort(turn, model, api),
        )

    def check(self, body: Mapping[str, Any]) -> None:
        """The last word, on the request as it leaves: whatever a framework did, this is sent."""
        if body.get("model") != self.model.name:
            raise CannotEnforce(
                f"the turn is pinned to {quoted(self.model.name)}, but another model was asked for"
            )
        if (effort := self._effort_in(body)) != self.effort:
            raise CannotEnforce(
                f"the turn is pinned to the effort {self.effort or NO_EFFORT}, but the request has "
                f"{effort or 'none at all'}; take any effort out of the agent's own settings"
            )
        hosted = [
            tool["type"]
            for tool in body.get("tools") or ()
            if tool.get("type", "function") not in ("function", "custom")
        ]
        if hosted := hosted + [name for name in _PROVIDER_SIDE if name in body]:
            raise beyond_reach(hosted[0])

    def _effort_in(self, body: Mapping[str, Any]) -> str | None:
        if self.api == "anthropic":
            thinking = (body.get("thinking") or {}).get("type")
            effort = (body.get("output_config") or {}).get("effort")
            found = {"adaptive": effort, "disabled": NO_EFFORT}.get(
                thinking or "", thinking or effort
            )
        else:
            found = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
        return None if found is None else str(found)


def beyond_reach(tool: str) -> CannotEnforce:
    return CannotEnforce(
        f"{quoted(tool)} does not run as a function here, so the turn's limits cannot hold for it; "
        "give the agent a function tool instead"
    )


def _key(url: str, keys: Mapping[str, str], environments: Sequence[Environment]) -> str:
    given = [key for endpoint, key in keys.items() if same_endpoint(endpoint, url)]
    found = [each.key_for(url) for each in environments]
    if key := next(filter(None, [*given, *found]), None):
        return key
    if urlsplit(url).hostname in LOOPBACK:
        return "none"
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
    raise CannotEnforce(f"there is no key for {url}; {remedy}")


def _effort(turn: Turn, model: Model, api: Api) -> str | None:
    if turn.effort != NO_EFFORT:
        if api == "anthropic" and model.caps.thinking_dialect == "budget":
            raise CannotEnforce(
                f"{quoted(model.name)} takes a token budget, which is no effort; "
                "use the effort none"
            )
        return turn.effort
    # Others reject the field, while a model that reasons would go on doing so without it.
    reasons = model.caps.thinking or any(effort != NO_EFFORT for effort in model.efforts or ())
    return NO_EFFORT if reasons else None
