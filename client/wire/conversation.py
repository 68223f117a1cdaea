"""Makes the items in a conversation that set an effort or add tools obey the turn's setting.

An effort is removed, so that the request's own applies, also in history that the provider keeps.
"""

import re
from collections.abc import Callable
from typing import Any

from ...events.errors import quoted
from .answers import Json
from .provider import CannotEnforce

_SETTINGS = {
    *("model", "effort", "reasoning", "reasoning_effort", "thinking", "output_config"),
    *("tool", "tools", "instructions", "system"),
}
_CHANGES_SETTINGS = re.compile(r"config|setting|update")  # searched for in an item's type
_ONLY_RECORDS = re.compile(r"\w+_call|mcp_list_tools")  # items that only record, and change nothing
_TOOL_CHANGES = ("tool_addition", "tool_removal")


class Conversation:
    """Edits one request. `offered` filters a list of tools down to the mode's."""

    def __init__(self, offered: Callable[[list[Json]], list[Json]]) -> None:
        self._offered = offered
        self.has_tools = False

    def hold(self, body: Json) -> None:
        for field in ("input", "messages"):
            if isinstance(body.get(field), list):
                body[field] = [item for item in body[field] if self._keeps(item)]

    def _keeps(self, item: Json) -> bool:
        kind, role = item.get("type") or "message", item.get("role")
        if kind == "configuration_update":
            return self._update(item)
        if kind in ("additional_tools", "tool_search_output"):
            item["tools"] = self._tools(item.get("tools"))
            return bool(item["tools"]) or kind == "tool_search_output"  # a call needs its result
        if kind == "message" and role in ("system", "developer"):
            return self._system_message(item)
        if kind == "message":
            for block in _blocks_in(item):
                if isinstance(block, dict) and block.get("tool_changes"):  # as a compaction has
                    block["tool_changes"] = [*filter(self._block, block["tool_changes"])]
        elif not _ONLY_RECORDS.fullmatch(kind):
            _require_harmless(item)
        return True

    def _update(self, item: Json) -> bool:
        _require_only(item, "type", "id", "reasoning", "text", "tools")
        _require_only(item.pop("reasoning", None) or {}, "effort")
        _require_only(changes := item.pop("tools", None) or {}, "add", "remove", "replace")
        changes = {how: self._tools(tools) for how, tools in changes.items()}
        if changes := {how: tools for how, tools in changes.items() if tools or how == "replace"}:
            item["tools"] = changes
        return "tools" in item or "text" in item

    def _system_message(self, message: Json) -> bool:
        is_edited = "output_config" in message
        _require_only(message.pop("output_config", None) or {}, "effort")
        _require_harmless(message)
        if blocks := _blocks_in(message):
            message["content"], is_edited = [*filter(self._block, blocks)], True
        return bool(message.get("content")) or not is_edited

    def _block(self, block: Json | str) -> bool:
        if isinstance(block, str):
            return True
        if block.get("type") in _TOOL_CHANGES:
            return bool(self._tools([block["tool"]]))
        _require_harmless(block)
        return True

    def _tools(self, tools: list[Json] | None) -> list[Json]:
        offered = self._offered(tools or [])
        self.has_tools |= bool(offered)
        return offered


def _blocks_in(message: Json) -> list[Json | str]:
    return content if isinstance(content := message.get("content"), list) else []


def _require_only(part: Any, *known: str) -> None:
    if unknown := next((name for name in part if name not in known), None):
        raise _not_known(str(unknown))


def _require_harmless(part: Json) -> None:
    if _CHANGES_SETTINGS.search(kind := str(part.get("type"))):
        raise _not_known(kind)
    for name, value in part.items():
        if value and name in _SETTINGS:
            raise _not_known(name)
        if isinstance(value, dict):
            _require_harmless(value)


def _not_known(name: str) -> CannotEnforce:
    return CannotEnforce(
        f"the conversation holds {quoted(name)} in a form that is not known here, and that could "
        "change the turn's model, effort or tools; take it out of the history"
    )
