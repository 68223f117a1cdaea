"""An override in force: which loops it selects, and what new terms must not undo."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple, Self

from msgspec.structs import replace

from ..events.errors import ChangeError
from ..events.loop import Revision
from ..events.override import FAILOVER, CarriedOverride, Select, Terms
from ..events.selector import Requirement, matches, requirements
from ..events.value import recast
from .effective import refusal_of
from .menu import Menu
from .teams import NO_TEAMS, Teams

RunningLoop = tuple[str, Revision, Mapping[str, str], Menu]  # with its name and its labels


class ActiveOverride(NamedTuple):
    terms: Terms
    carried: CarriedOverride
    teams: Teams = NO_TEAMS  # as they are now, since a definition can pass to another team

    @classmethod
    def named(cls, name: str, terms: Terms, author: str = "", reason: str | None = None) -> Self:
        author = FAILOVER if terms.evidence else author  # even if a person has kept the failover
        return cls(terms, recast(terms, CarriedOverride, name=name, author=author, reason=reason))

    def selects(self, loop: str, definition: Revision, labels: Mapping[str, str]) -> bool:
        return self.is_about(definition, labels) and self.picks(loop)

    def picks(self, loop: str) -> bool:
        """Whether the loop's name puts it in the override's share."""
        select = self.terms.select
        return loop not in select.but and (
            select.percent is None or share(self.carried.name, loop) < select.percent
        )

    @property
    def picks_all(self) -> bool:
        return self.terms.select.percent in (None, 100) and not self.terms.select.but

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """All that it asks of a loop's labels."""
        select = self.terms.select
        plain = (Requirement(key, (value,), False) for key, value in select.labels.items())
        return *plain, *requirements(select.selector)

    def is_about(self, definition: Revision, labels: Mapping[str, str]) -> bool:
        """Whether the override would select such a loop at 100 percent."""
        select = self.terms.select
        is_theirs = self.teams.covers(select.teams, definition.name)
        return is_theirs and is_about(select, definition, labels)

    def may_select(self, definition: str, labels: Mapping[str, str]) -> bool:
        """Whether it could select such a loop, on any revision that the loop may wake on."""
        revision = next(iter(self.terms.select.revisions), 1)
        return self.is_about(Revision(name=definition, revision=revision), labels)


def is_about(select: Select, definition: Revision, labels: Mapping[str, str]) -> bool:
    """Whether an override or a spend limit chooses such a loop, whichever team owns it."""
    return (
        select.definition in (None, definition.name)
        and (not select.revisions or definition.revision in select.revisions)
        and matches(labels, select.labels, select.selector)
    )


def require_loops_kept(
    old: ActiveOverride, new: ActiveOverride, loops: Iterable[RunningLoop]
) -> None:
    """Refuses new terms that would, by mistake, drop the override from loops that carry it.

    Selecting fewer loops is allowed.
    """
    if not may_lose_loops(old, new):
        return
    in_force, any_can, why = False, False, "they select no running loop"
    for loop, revision, labels, menu in loops:
        carries = old.selects(loop, revision, labels) and not refusal_of(menu, old.carried)
        in_force = in_force or carries
        if new.is_about(revision, labels):
            refusal = refusal_of(menu, new.carried)
            if refusal and carries and new.selects(loop, revision, labels):
                raise _lost(old, f"{loop} could not take them: {refusal}", refusal.kind)
            any_can, why = any_can or not refusal, str(refusal)
    if in_force and not any_can:
        raise _lost(old, why)


def may_lose_loops(old: ActiveOverride, new: ActiveOverride) -> bool:
    was_for, is_for = (replace(each.terms.select, percent=None) for each in (old, new))
    return new.carried.effect != old.carried.effect or is_for != was_for


def _lost(old: ActiveOverride, why: str, cause: str | None = None) -> ChangeError:
    message = (
        f"loops would lose the override {old.carried.name} by its new terms, since {why}. "
        "It keeps its old terms; mend the new ones, or use force"
    )
    return ChangeError("override_lost", message, cause=cause)


def share(override: str, loop: str) -> float:
    """A stable hash of a loop, from 0 up to 100, to compare with an override's percent."""
    return int.from_bytes(sha256(f"{override}/{loop}".encode()).digest()[:4]) / 2**32 * 100
