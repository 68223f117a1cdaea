"""The bodies of replies."""

from collections.abc import Mapping, Sequence
from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from .catalog import CatalogEntry, Runtime
from .definition import BoundDefinition, ToolLimits
from .diversion import NO_FAILOVERS, Failovers
from .errors import Problem
from .guard import Comparison
from .health import ModelReport, Place, WaitLimit
from .incident import Incident
from .loop import Handle, Revision, Status
from .override import LapsedTurn, LoopRefusal, Move, OverrideReport
from .proposal import ProposalReport
from .questions import Difference, FleetTurn, LogLine, UsageRow
from .rollout import DefinitionReport
from .spend_limit import SpendLimitReport, SpendTerms, Standing
from .team import TeamReport
from .turn import TurnReport
from .value import EMPTY, Instant, Value

Cursor = TypeVar("Cursor")  # a position or a name


class Reply(Value, frozen=True, kw_only=True, omit_defaults=False):
    ok: bool = True


class Refused(Reply, frozen=True, kw_only=True):
    ok: bool = False
    error: Problem


class Done(Reply, frozen=True, kw_only=True):
    changed: bool
    proposal: ProposalReport | UnsetType = UNSET  # if it was proposed; the rest is its dry run
    needs_approval: tuple[str, ...] | UnsetType = UNSET  # in a dry run: the teams that ask for it
    preview: str | UnsetType = UNSET  # in a dry run: what to send as `if_preview`


class Page(Reply, Generic[Cursor], frozen=True, kw_only=True):
    next: Cursor | None  # the `after` of the following page


class Choices(Value, frozen=True, kw_only=True, omit_defaults=False):
    """What a change may pick. Each mode and model maps to the efforts that go with it."""

    modes: Mapping[str, tuple[str, ...]]
    models: Mapping[str, tuple[str, ...]]  # by alias
    efforts: tuple[str, ...]  # of the loop's own model, whatever overrides hide it


class HandleReply(Reply, frozen=True, kw_only=True):
    handle: Handle
    record_hash: str  # of that version's record: the `prev` of the next
    journal_id: str = ""
    resting: bool = False  # whether the loop rests now, whichever version was asked for
    undiverted: Handle | None = None  # what the loop's record says, if `handle` is diverted
    failovers: Failovers = NO_FAILOVERS  # in force now
    choices: Choices | None = None  # if they were asked for
    # Only if `full` was asked for:
    system: str | None = None  # with the mode's instructions
    tools: tuple[str, ...] | None = None
    tool_limits: ToolLimits | None = None


class LoopDone(Done, frozen=True, kw_only=True):
    handle: Handle
    hidden_by: tuple[str, ...] = ()  # the overrides that keep the loop off its own selection
    lapsed: tuple[str, ...] = ()  # set by a client that waited: older turns whose lease expired
    # At a turn's start: a digest of all spend limits, and how those over this loop stand.
    spend_limits: int = 0
    standings: tuple[Standing, ...] = ()
    taken_back: bool = False  # the command named a revision that a rollback took back


class DefinitionReply(Reply, frozen=True, kw_only=True):
    revision: int
    definition: BoundDefinition


class DefinitionDone(Done, frozen=True, kw_only=True):
    revision: int
    definition: BoundDefinition
    base: int | None = None  # what new loops got outside a canary, before this command


class CatalogReply(Reply, frozen=True, kw_only=True):
    revision: int
    digest: str
    entries: tuple[CatalogEntry, ...]


class CatalogDone(Done, frozen=True, kw_only=True):
    revision: int
    digest: str


class RuntimeReply(Reply, frozen=True, kw_only=True):
    runtime: Runtime


class TurnRenewal(Done, frozen=True, kw_only=True):
    interrupted: bool
    lapsed: bool = False
    handover: bool = False  # go on in a new turn, at the next model request


class LeaseRenewal(Done, frozen=True, kw_only=True):
    open_turns: int
    lapsed_turns: tuple[str, ...]  # the client starts these again, as stale, if they still run


class OverrideDone(Done, frozen=True, kw_only=True):
    override: OverrideReport
    moves: tuple[Move, ...] = ()  # in a dry run
    refusals: tuple[LoopRefusal, ...] = ()  # in a dry run, as many as fit
    lapsed: tuple[LapsedTurn, ...] = ()  # after a client's wait


class OverridePage(Page[str], frozen=True, kw_only=True):
    override: OverrideReport
    refusals: tuple[LoopRefusal, ...]
    in_turn: tuple[str, ...]  # the first of the loops that `override.in_turn` counts
    lapsed: tuple[LapsedTurn, ...] = ()  # the first turns of those that `override.lapsed` counts


class OverridesPage(Page[str], frozen=True, kw_only=True):
    overrides: tuple[OverrideReport, ...]
    corrupt: tuple[Problem, ...]  # overrides that cannot be listed


class OpenTurns(Value, frozen=True, kw_only=True):
    count: int
    oldest_version: int


class FilteredPage(Page[Cursor], frozen=True, kw_only=True):
    warnings: tuple[str, ...] = ()  # about filters that match nothing known, and may be typos


class LoopsPage(FilteredPage[str], frozen=True, kw_only=True):
    handles: tuple[Handle, ...]
    open_turns: Mapping[str, OpenTurns]
    resting: tuple[str, ...] = ()
    corrupt: tuple[LoopRefusal, ...]  # loops that cannot be listed


# The kinds of record that can change what `VersionsReply` says of the whole fleet. Every client
# gets it again at once after such a record.
FLEET_WIDE = ("override", "spend_limit", "rollout")


class VersionsReply(Reply, frozen=True, kw_only=True):
    versions: Mapping[str, int]  # an unknown or corrupt loop is left out
    record_hashes: Mapping[str, str] = EMPTY  # how the hash of each version's record begins
    corrupt: tuple[str, ...] = ()
    journal_id: str = ""
    head: int = 0  # the journal's last position
    time: Instant | None = None
    up_since: Instant | None = None  # a client checks in with a later `complete_at`
    failing: tuple[Place, ...] = ()  # the models that a run should fall back to last
    wait_limits: tuple[WaitLimit, ...] = ()  # for the failing models
    spend_limits: int = 0  # a digest of those in force, or 0 if there is none
    failovers: Failovers = NO_FAILOVERS
    taken_back: Mapping[str, tuple[int, ...]] = EMPTY  # revisions not to start a loop on offline


class NewsReply(VersionsReply, frozen=True, kw_only=True):
    following: bool = True  # if False, ignore the rest, and begin again by naming every loop
    records: Mapping[str, Sequence[msgspec.Raw]] = EMPTY  # by loop, as they are stored
    changed: tuple[str, ...] = ()  # loops to name again, since their records are not here
    until: int = 0  # the next question's `after`. It is short of `head` if more records wait.
    fresh_after: float = 0.0  # `head` is no older than this many seconds after the question came


class JournalEntry(Value, frozen=True, kw_only=True):
    """Holds `record`, the stored bytes as they are, or else `corrupt`, the same in base64."""

    position: int
    aggregate: str | None = None  # as its subject has it
    record: msgspec.Raw | UnsetType = UNSET
    corrupt: bytes | None = None


class HistoryPage(Page[int], frozen=True, kw_only=True):
    records: tuple[msgspec.Raw, ...]  # a corrupt loop's last item is a JournalEntry


class JournalPage(Page[int], frozen=True, kw_only=True):
    entries: tuple[JournalEntry, ...]
    head: int
    journal_id: str
    # Only for turn records.
    time: Instant | None = None  # the service's, from before it read the head
    retention: float | None = None  # seconds for which records are kept, if not for good


class TurnsPage(Page[int], frozen=True, kw_only=True):
    turns: tuple[TurnReport, ...]
    # Only when the open turns are asked for: what may be running besides.
    lapsed: tuple[str, ...] = ()  # turns whose lease expired with no word of their end
    awaited: int = 0  # clients that have yet to check in after an outage


class RolloutDone(Done, frozen=True, kw_only=True):
    definition: DefinitionReport


class RolloutPage(Page[str], frozen=True, kw_only=True):
    definition: DefinitionReport
    refusals: tuple[LoopRefusal, ...]
    comparison: Comparison | None = None  # during a canary


class DefinitionsPage(Page[str], frozen=True, kw_only=True):
    definitions: tuple[DefinitionReport, ...]


class LogPage(FilteredPage[int], frozen=True, kw_only=True):
    lines: tuple[LogLine, ...]


class FleetTurnsPage(FilteredPage[int], frozen=True, kw_only=True):
    turns: tuple[FleetTurn, ...]


class UsagePage(FilteredPage[int], frozen=True, kw_only=True):
    rows: tuple[UsageRow, ...]


class ModelsPage(Page[int], frozen=True, kw_only=True):
    models: tuple[ModelReport, ...]


class IncidentsPage(Page[int], frozen=True, kw_only=True):
    incidents: tuple[Incident, ...]


class TeamsDone(Done, frozen=True, kw_only=True):
    version: int
    changes: tuple[Difference, ...]


class TeamsReply(Reply, frozen=True, kw_only=True):
    version: int
    teams: tuple[TeamReport, ...]


class WhoReply(Reply, frozen=True, kw_only=True):
    actor: str
    groups: tuple[str, ...]
    teams: tuple[str, ...]  # that it is a member of
    agent_of: tuple[str, ...]
    admin: bool


class ProposalDone(Done, frozen=True, kw_only=True):
    proposal: ProposalReport


class ProposalReply(Reply, frozen=True, kw_only=True):
    proposal: ProposalReport


class ProposalsPage(Page[int], frozen=True, kw_only=True):
    proposals: tuple[ProposalReport, ...]


class SpendLimitDone(Done, frozen=True, kw_only=True):
    name: str
    version: int
    terms: SpendTerms | None  # None if it is removed
    before: SpendTerms | None
    digest: int  # of all the limits in force
    warnings: tuple[str, ...] = ()  # about models that it would refuse


class SpendLimitsPage(Page[str], frozen=True, kw_only=True):
    limits: tuple[SpendLimitReport, ...]


class GrantDone(Done, frozen=True, kw_only=True):
    standings: tuple[Standing, ...]  # an account whose limit is gone has none
    digest: int  # of all the limits in force


class RecordReply(Reply, frozen=True, kw_only=True):
    record: msgspec.Raw


class Group(Value, frozen=True, kw_only=True, omit_defaults=False):
    definition: Revision
    mode: str
    model: str | None  # its alias, or else its name; None when the harness manages it
    status: Status
    loops: int  # that are wanted on this setting
    turns: int  # that are open on it


class SummaryReply(Reply, frozen=True, kw_only=True):
    groups: tuple[Group, ...]  # the largest first
    cut: bool  # there are more than fit a reply
    stopped: int  # loops, which no group counts
    resting: int = 0  # loops, which no group counts either
    behind: int  # open turns on another setting than their loop's
    corrupt: int  # aggregates that a bad record has stopped


class ChoicesReply(Reply, frozen=True, kw_only=True):
    definitions: Mapping[str, Choices]
    models: tuple[str, ...]  # aliases and names
    labels: tuple[str, ...]  # as key=value, but for keys with very many values
    actors: tuple[str, ...]
    teams: tuple[str, ...]


class Finding(Value, frozen=True, omit_defaults=False):
    """The result of one check of a deployment. `detail` gives the cause and the remedy."""

    check: str
    result: Literal["ok", "warning", "problem", "skipped"]
    detail: str


class ReplicaStatus(Value, frozen=True, kw_only=True, omit_defaults=False):
    name: str
    serving: bool
    findings: tuple[Finding, ...]
    up_since: Instant | None = None  # of the service as a whole, as far as this replica knows


class StatusReply(Reply, frozen=True, kw_only=True):
    replicas: tuple[ReplicaStatus, ...]
