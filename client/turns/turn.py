"""A turn: one setting, fixed from its start to its end."""

import threading
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ...events.commands import TurnEnd
from ...events.definition import BoundDefinition
from ...events.loop import Handle
from ...events.parsing import convert
from ...events.turn import Ending
from ...events.value import now
from .budget import ToolBudget


class TurnInterrupted(Exception):
    """An operator interrupted the turn, and its block was cancelled. Start a new turn to go on."""


class Turn:
    """What to call the model with. `stale` means that it began from the last known Handle."""

    def __init__(
        self, id: str, handle: Handle, definition: BoundDefinition, *, stale: bool
    ) -> None:
        mode = definition.mode(handle.mode)
        assert mode is not None
        self.id = id
        self.stale = stale
        self.handle = handle
        self.version = handle.version
        self.mode = handle.mode
        self.model = handle.model
        self.effort = handle.effort
        self.system = definition.effective_system(handle.mode)
        self.tools = mode.tools
        self.tool_limits = mode.tool_limits
        self.budget = ToolBudget(handle.mode, mode.tools, mode.tool_limits)
        self._end = TurnEnd(turn=id, outcome="done")
        self._recording = threading.Lock()

    def __repr__(self) -> str:
        return f"<Turn {self.id} of {self.handle.id} v{self.version}>"

    def record(
        self,
        *,
        served_model: str | None = None,
        usage: Mapping[str, Any] | None = None,
        sent_effort: str | None = None,
    ) -> None:
        """Notes what happened at the provider, for the turn's end. Numbers in `usage` add up."""
        given = {
            "served_model": served_model,
            "usage": usage and dict(usage),
            "sent_effort": sent_effort,
        }
        # What would be refused is refused now, while the caller can act, and not at the end.
        with self._recording:
            self._end = convert(
                _added(msgspec.to_builtins(self._end), msgspec.to_builtins(given)), TurnEnd
            )

    def ending(self, outcome: Ending) -> TurnEnd:
        """Closes the budget, and gives what to record."""
        self.budget.close()
        return replace(self._end, outcome=outcome, ended_at=now())


def _added(total: Any, more: Any) -> Any:
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {key: _added(total.get(key), value) for key, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more
