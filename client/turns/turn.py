"""A turn: one setting, fixed from its start to its end."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec.structs import replace

from ...domain.choices import place_of
from ...domain.prices import charge_for
from ...domain.tokens import Usage
from ...events.commands import TurnEnd, TurnStart
from ...events.definition import BoundDefinition, ToolLimits
from ...events.diversion import Diversion
from ...events.errors import ChangeError
from ...events.loop import Handle
from ...events.model import Model
from ...events.parsing import convert
from ...events.spend import Spend
from ...events.turn import Ending, Failure
from ...events.value import now
from .budget import ToolBudget
from .meter import Meter, RequestCost

log = logging.getLogger("loopsteer")

_T = TypeVar("_T")

_NOTHING_NOTED = TurnEnd(turn="-", outcome="done")


class TurnInterrupted(Exception):
    """An operator interrupted the turn, and its block was cancelled. Start a new turn to go on."""


class Turn:
    """The setting to call the model with, and what has happened under it.

    `stale` means that the turn began from the last known Handle, or that its lease has lapsed.
    """

    def __init__(
        self,
        start: TurnStart,
        pinned: Handle,
        definition: BoundDefinition,
        budget: ToolBudget | None = None,
    ) -> None:
        """`budget` is that of the turn which this one continues."""
        handle, mode = pinned.on_fallback(start.fallback), definition.mode(pinned.mode)
        assert mode is not None
        self.id = start.turn
        self.continues = start.continues
        self.fallback = start.fallback
        self.known_diversion: Diversion | None = None  # the loop's, as known before the start
        self.had_room_under = 0  # the limits' digest, if the start found room under each
        self.stale = start.stale is not None
        self.interrupted = False
        self.reported = False  # whether its requests are reported one by one
        self.watched = False  # an adapter reports every request, so silence means none
        self.fails_quietly = False  # the failure came in a 200, so the caller may not raise
        self.handle = handle
        self.system = definition.effective_system(handle.mode)
        self.tools = mode.allowed
        self.tool_limits = mode.tool_limits
        self.failover = definition.failover
        self.timeout = definition.failover.timeout
        self.place = place_of(handle, handle.model)
        self.stands_in = bool(start.fallback or handle.failover)  # it runs on a fallback
        self.budget = budget or ToolBudget(handle.mode, self.tools, mode.tool_limits)
        self.end = _NOTHING_NOTED  # what has been noted so far
        self.meter = Meter()
        self.on_charge: Callable[[Turn, Spend], None] = lambda turn, charge: None
        self.cost: RequestCost | None = None  # of its latest request
        self.in_trace: Callable[[], AbstractContextManager[None]] = nullcontext
        self.ended = False
        self._answered = False
        self._recording = threading.Lock()

    @property
    def version(self) -> int:
        return self.handle.version

    @property
    def mode(self) -> str:
        return self.handle.mode

    @property
    def model(self) -> Model | None:
        return self.handle.model

    @property
    def effort(self) -> str:
        return self.handle.effort

    def __repr__(self) -> str:
        return f"<Turn {self.id} of {self.handle.id} v{self.version}>"

    def record(
        self,
        *,
        served_model: str | None = None,
        usage: Mapping[str, Any] | None = None,
        sent_effort: str | None = None,
        failure: Failure | Mapping[str, Any] | None = None,
    ) -> None:
        """Notes what happened at the provider, for the turn's end. Numbers in `usage` add up.

        Give the `usage` of each request by itself, since that is how it is priced.
        With a `failure`, the turn ends as failed. Raises `turn_ended` once the block is over.
        """
        if self.ended:
            message = f"turn {self.id} has ended, so this is not recorded"
            if self.budget.closed:
                raise ChangeError("turn_ended", f"{message}; call `record` inside its block")
            # The run has moved to a new turn, and a late note must not fail it.
            log.warning("%s; call `record` before a request's `succeeded`", message)
        given = {
            "served_model": served_model,
            "usage": usage and dict(usage),
            "sent_effort": sent_effort,
            "failure": failure,
        }
        # Validate now, while the caller can still act on an error.
        checked = convert(
            msgspec.to_builtins(given) | {"turn": self.id, "outcome": "done"}, TurnEnd
        )
        self.note(**{name: getattr(checked, name) for name in given})
        if checked.usage:
            self._charge_by_hand(checked.usage)
        elif usage is not None:  # empty usage is unknown, and not free
            self._answered = True

    def charge(self, cost: RequestCost, usage: Usage | None, estimated: bool = False) -> None:
        """Prices a request, and adds it to the turn's spend."""
        charge = charge_for(self.model, usage, cost.at, cost.served_model, estimated)
        cost.usage, cost.charge = usage, charge
        self.meter.add(charge)
        self.on_charge(self, charge)

    def note(self, **given: Any) -> None:
        """Adds to the turn's end, as `record` does, but unchecked and even after the end."""
        with self._recording:
            before = self.end
            added = {name: _added(getattr(before, name), value) for name, value in given.items()}
            self.end = replace(before, **added)
            if before.served_model and self.end.served_model != before.served_model:
                served = (*before.served_models, before.served_model, given["served_model"])
                with suppress(ChangeError):  # past the limit, only the last is added
                    self.end = replace(self.end, served_models=(*dict.fromkeys(served),))

    def ending(self, outcome: Ending) -> TurnEnd:
        """Marks the turn as ended, and returns the command that records that."""
        if self._answered and not self.meter.total:  # record it as unpriced, not as free
            self._charge_by_hand(None)
        self.ended = True
        if outcome == "done" and self.end.failure and (self.fails_quietly or not self.reported):
            outcome = "failed"
        failure = (self.end.failure or Failure("agent")) if outcome == "failed" else None
        end = self.end
        has_request = (
            self.reported or end.sent_effort or end.served_model or end.usage or end.failure
        )
        no_request = self.watched and not has_request
        self.end = replace(
            end,
            turn=self.id,
            outcome=outcome,
            ended_at=now(),
            spend=self.meter.last_totals(),
            failure=failure,
            # The end then does not count toward the model's health.
            reported=self.reported or no_request,
            no_request=no_request,
        )
        return self.end

    def recovered(self) -> None:
        """Clears an earlier request's failure, since a later request has worked."""
        self._answered = True
        if self.end.failure:
            with self._recording:
                self.end, self.fails_quietly = replace(self.end, failure=None), False

    def _charge_by_hand(self, usage: Usage | None) -> None:
        cost = self.cost or RequestCost(now())
        cost.served_model = self.end.served_model
        self.charge(cost, usage)


class _OfTurn(Generic[_T]):
    """Reads the attribute of the same name from the present turn."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._read = attrgetter(f"turn.{name}")

    def __get__(self, view: "PresentTurn", owner: type) -> _T:
        return cast(_T, self if view is None else self._read(view))


class PresentTurn:
    """Has the attributes of whichever turn a run is in at the moment."""

    id = _OfTurn[str]()
    continues = _OfTurn[str | None]()
    fallback = _OfTurn[str | None]()
    stale = _OfTurn[bool]()
    interrupted = _OfTurn[bool]()
    handle = _OfTurn[Handle]()
    version = _OfTurn[int]()
    mode = _OfTurn[str]()
    model = _OfTurn[Model | None]()
    effort = _OfTurn[str]()
    system = _OfTurn[str]()
    tools = _OfTurn[tuple[str, ...]]()
    tool_limits = _OfTurn[ToolLimits]()
    timeout = _OfTurn[float]()
    budget = _OfTurn[ToolBudget]()
    record = _OfTurn[Callable[..., None]]()

    @property
    def turn(self) -> Turn:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Run in {self.turn!r}>"


def _added(total: Any, more: Any) -> Any:
    """Merges a note into a total: numbers add up, dicts merge, and anything else is replaced."""
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {key: _added(total.get(key), value) for key, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more
