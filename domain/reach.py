"""What each command would reach, now or in loops that start later. `rights` decides by this."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple, Protocol

from ..events import commands
from ..events.loop import Basis
from ..events.override import Parts, Select, Terms
from ..events.rollout import DefinedWithRollout
from ..events.selector import Requirement, can_all_be_met, matches, requirements
from ..events.team import Team
from ..events.value import EMPTY
from .fleet import Fleet
from .teams import Teams

_FAILOVER_NAME = re.compile(r"failover-.*-[0-9a-f]{6}")


class Known(Protocol):
    """The state that the rules of access read."""

    fleet: Fleet

    def basis_of(self, loop: str) -> Basis | None: ...
    def last_terms(self, override: str) -> Terms | None: ...
    def scope_of(self, spend_limit: str) -> Select | None: ...


class Role(Enum):
    """The least that a sender must be, to the teams that own what the command reaches."""

    ANYONE = auto()
    AGENT = auto()
    MEMBER = auto()
    ADMIN = auto()
    AUTH = auto()


class Loops(NamedTuple):
    """A set of loops: a definition's, or else some teams', or else the whole fleet's."""

    definition: str | None = None
    teams: tuple[str, ...] = ()
    labels: Mapping[str, str] = EMPTY
    selector: str | None = None
    is_one: bool = False  # one loop, which has no labels but these

    def may_match(self, selector: str) -> bool:
        if self.is_one:
            return matches(self.labels, EMPTY, selector)
        labels = [Requirement(key, (value,), False) for key, value in self.labels.items()]
        return can_all_be_met([*labels, *requirements(self.selector), *requirements(selector)])


class Reach(NamedTuple):
    role: Role
    loops: tuple[Loops, ...] = ()
    may_need_approval: bool = True


_FLEET = Loops()


def reach_of(
    name: str, command: commands.Command, known: Known, confined: tuple[str, ...]
) -> Reach:
    """Which loops a command reaches, and the role that it needs.

    If `confined` names teams, the sender's selectors choose only among their loops.
    """
    fleet, find = known.fleet, known.basis_of
    match command:
        case commands.TurnStart():
            offline = command.stale and command.stale.definition
            return _work(*_loop(find(name)), *([Loops(offline.name)] if offline else []))
        case (
            commands.Report()
            | commands.SpendGrant()
            | commands.Score()
            | commands.TurnEnd(outcome="withdrawn")
        ):
            return _work(*_loop(find(name)))
        # The handler admits only the turn's own actor.
        case commands.TurnEnd() | commands.TurnRenew():
            return Reach(Role.ANYONE)
        case commands.SetMode() | commands.Change() | commands.Stop() | commands.Interrupt():
            return Reach(Role.MEMBER, _loop(find(name)))
        case commands.Label() | commands.Redefine():
            return Reach(Role.MEMBER, _relabelled(find(name), command))
        case commands.Start():
            return _start(name, command, fleet, find(name))
        case commands.SetRollout(back=True):  # with force, loops could lose their overrides
            return Reach(Role.MEMBER, (Loops(name),), may_need_approval=command.force)
        case commands.Define() | commands.SetRollout():
            return Reach(Role.MEMBER, tuple(_release(name, command, fleet)))
        case commands.PublishCatalog():
            types = {entry.agent_type for entry in (*command.entries, *fleet.entries_of(name))}
            return Reach(Role.MEMBER, tuple(map(Loops, sorted(types))) or (_FLEET,))
        case commands.SetOverride() if command.set != Parts() or name not in fleet.overrides:
            is_taken = name in fleet.overrides or _FAILOVER_NAME.fullmatch(name)
            replaced = _override(name, known) if is_taken else ()
            return Reach(Role.MEMBER, (*replaced, _chosen(command.select, confined)))
        case (
            commands.SetOverride()
            | commands.Revert()
            | commands.KeepFailover()
            | commands.EndFailover()
        ):
            return Reach(Role.MEMBER, _override(name, known))
        case commands.SetSpendLimit() | commands.RemoveSpendLimit():
            old, new = known.scope_of(name), getattr(command, "select", None)
            scopes = (_chosen(it, teams) for it, teams in ((old, ()), (new, confined)) if it)
            return Reach(Role.MEMBER, (*scopes,))
        case commands.SetTeams():
            return Reach(Role.ADMIN, tuple(_loosened(fleet.teams, command.teams)))
        case commands.Approve() | commands.Reject():  # judged by what the proposal reaches
            return Reach(Role.ANYONE)
        case commands.SignOn():
            return Reach(Role.AUTH)
    return Reach(Role.ADMIN, (_FLEET,))


def _work(*loops: Loops) -> Reach:
    return Reach(Role.AGENT, loops, may_need_approval=False)


def _loop(basis: Basis | None) -> tuple[Loops, ...]:
    return (Loops(basis.definition.name, labels=basis.labels, is_one=True),) if basis else ()


def _relabelled(
    basis: Basis | None, command: commands.Label | commands.Redefine
) -> tuple[Loops, ...]:
    """The loop with its old labels and with its new, so relabelling cannot dodge approval."""
    if basis is None or command.labels is None:
        return _loop(basis)
    kept = basis.labels if isinstance(command, commands.Label) else EMPTY
    labels = {key: value for key, value in {**kept, **command.labels}.items() if value is not None}
    return *_loop(basis), Loops(basis.definition.name, labels=labels, is_one=True)


def _start(name: str, command: commands.Start, fleet: Fleet, existing: Basis | None) -> Reach:
    """A start's reach. A first start needs approval only if it picks an unapproved canary."""
    loops = *_loop(existing), Loops(command.definition, labels=command.labels, is_one=True)
    if isinstance(command, commands.Restart):
        return Reach(Role.MEMBER, loops)
    role = Role.MEMBER if command.propose or command.emergency else Role.AGENT
    return Reach(role, loops, may_need_approval=_picks_a_trial(name, command, fleet))


def _picks_a_trial(name: str, command: commands.Start, fleet: Fleet) -> bool:
    """Whether a start names a revision that is on trial for other labels than its own."""
    records = fleet.defined.get(command.definition, ())
    if not command.revision or command.revision > len(records):
        return False
    defined = records[command.revision - 1].data
    if not isinstance(defined, DefinedWithRollout) or defined.rollout.selector is None:
        return False
    due, _ = fleet.for_new_loop(command.definition, None, name, command.labels)
    return command.revision != due.revision and not records[command.revision - 1].approved_by


def _release(
    name: str, command: commands.Define | commands.SetRollout, fleet: Fleet
) -> Iterator[Loops]:
    """The loops that a release reaches: its own share, and that of a canary which it replaces."""
    yield Loops(name, selector=command.selector if _keeps_to_share(name, command, fleet) else None)
    if (canary := fleet.rollout(name)) and canary.share.is_partial:
        yield Loops(name, selector=canary.share.selector)


def _keeps_to_share(
    name: str, command: commands.Define | commands.SetRollout, fleet: Fleet
) -> bool:
    revisions, default = fleet.revisions(name), fleet.default_revision(name)
    if not revisions or command.force:  # force also moves the loops that an earlier step could not
        return False
    if isinstance(command, commands.Define):  # all revisions fail over by the newest one's settings
        new, old = command.definition, revisions[-1]
        return (new.failover, new.guard) == (old.failover, old.guard)
    present = fleet.rollout(name)
    meant = present.taken_back or present.revision if present else len(revisions)
    return (command.revision or meant) > default


def _override(name: str, known: Known) -> tuple[Loops, ...]:
    """The loops that an override reaches. Only admins may take an unused failover's name."""
    if terms := known.last_terms(name):
        return (_chosen(terms.select, ()),)
    return (_FLEET,) if _FAILOVER_NAME.fullmatch(name) else ()


def _chosen(select: Select, confined: tuple[str, ...]) -> Loops:
    whole_fleet = select.all and not (select.labels or select.selector)
    teams = select.teams or (() if whole_fleet else confined)
    return Loops(select.definition, teams, select.labels, select.selector)


def _loosened(teams: Teams, changes: Mapping[str, Team | None]) -> Iterator[Loops]:
    """The loops that a change of teams could free from their guard, or give a new approver."""
    admins = {member for name in teams.admins for member in teams.by_name[name].members}
    for name, changed in changes.items():
        old, new = teams.by_name.get(name, Team()), changed or Team()
        if new.admin and not admins.issuperset(new.members):
            yield _FLEET
        same_loops = ({*old.definitions}, old.admin) == ({*new.definitions}, new.admin)
        if not (same_loops and old.approval == new.approval and {*new.members} <= {*old.members}):
            yield Loops(teams=(name,))
        if not {*new.definitions} <= {*old.definitions}:
            yield Loops(teams=teams.admins)  # they guard what no team owns
