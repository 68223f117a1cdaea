"""The models that one run may use, in the order in which it should try them."""

from collections.abc import Callable
from typing import NamedTuple

from ..events.health import Place
from ..events.loop import Handle, Selection
from ..events.model import NO_MODEL, Model
from .watchdog import Watchdog

# A label for the API key that a request under this setting would use. None if it cannot be sent.
KeyLabels = Callable[[Handle | Selection], str | None]


class Choice(NamedTuple):
    place: Place
    fallback: str | None  # its alias among the loop's fallbacks. None is the Handle's model


class Choices:
    def __init__(self, watchdog: Watchdog, key_labels: KeyLabels | None = None) -> None:
        self.key_label: KeyLabels = key_labels or (lambda _: "")
        self._watchdog = watchdog
        self._failed_at: dict[Place, float] = {}  # the models that have failed this run
        self._hung_in: dict[Place, tuple[str, float]] = {}  # in which turn, after how long a wait

    def of(self, handle: Handle, now: float) -> list[Choice]:
        """The run's models, best first. A failing one stays in; one with no key is left out."""
        ranks, settings = {}, list[Handle | Selection]([handle, *handle.fallbacks])
        for setting in settings:
            place, key = place_of(handle, setting.model), self.key_label(setting)
            alias = None if setting is handle else setting.model_alias
            # Keep the loop's own model even with no key, so that calling it raises a clear error.
            if key is not None or (alias is None and not handle.failover):
                avoided = self._watchdog.avoids(place, key or "", now)
                failing = alias is not None and self._watchdog.is_failing(place, now)
                ranks[Choice(place, alias)] = self._failed_at.get(place, 0), avoided, failing
        best_first = sorted(ranks, key=ranks.__getitem__)
        return best_first or [Choice(place_of(handle, handle.model), None)]

    def is_unfit(self, turn: str, runs_on: Handle, stands_in: bool, now: float) -> bool:
        """Whether the run should leave this turn's model before it makes another request."""
        if not runs_on.fallbacks:
            return False
        place, key = place_of(runs_on, runs_on.model), self.key_label(runs_on)
        if key is None:
            return stands_in
        hung_in, _ = self._hung_in.get(place, (None, 0))
        return hung_in == turn or self._watchdog.avoids(place, key, now)

    def gives_up(self, turn: str, place: Place, handle: Handle, now: float, waited: float) -> bool:
        """Decides whether to drop an overdue request. That needs another model to go to.

        A run that comes back to a model that hung waits twice as long, since it may be only slow.
        """
        earlier, waited_then = self._hung_in.get(place, (turn, 0))
        may_move = handle.status == "running" and len(self.of(handle, now)) > 1
        if gives_up := may_move and (earlier == turn or waited >= 2 * waited_then):
            self._hung_in[place] = turn, max(waited, waited_then)
            self.note_failure(place, now)
        return gives_up

    def has_failed(self, place: Place) -> bool:
        return place in self._failed_at

    def note_failure(self, place: Place, now: float) -> None:
        self._failed_at[place] = now

    def note_success(self, place: Place) -> None:
        self._failed_at.pop(place, None)
        self._hung_in.pop(place, None)


def place_of(handle: Handle, model: Model | None) -> Place:
    return handle.definition.name, (model or NO_MODEL).served_at
