"""The bodies of queries."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from . import limits
from .errors import ChangeError, listed, quoted
from .proposal import ProposalStatus
from .questions import GROUPS
from .selector import requirements
from .turn import Ending
from .value import EMPTY, Count, Instant, Positive, Value

LoopStatus = Literal["running", "resting", "stopping", "stopped", "live", "all"]


class Query(Value, frozen=True, kw_only=True):
    what: ClassVar[str]
    about: ClassVar[str] = ""  # the kind of thing that its subject names, if it names one


class Paged(Query, frozen=True, kw_only=True):
    limit: Positive = 1000  # a page is shorter where more would not fit one message


class GetHandle(Query, frozen=True, kw_only=True):
    """A loop's Handle: now, at a time, or at a version, which no failover diverts."""

    what = "handle"
    about = "loop"

    at_version: int | None = None
    at_time: Instant | None = None
    full: bool = False  # with the system text, tools and limits of its mode
    choices: bool = False  # with the modes, models and efforts that a change may pick now

    def __post_init__(self) -> None:
        if self.at_version is not None and self.at_time is not None:
            message = "give at_version or at_time, not both"
            raise ChangeError("bad_request", message, field="at_time")


class ListLoops(Paged, frozen=True, kw_only=True):
    """The Handles that match every filter given, by loop id. `model` is an alias or a name.

    Loops that rest are left out, unless `status` is `resting` or `all`. `live` is running or
    stopping. `search` is text that the id or a label's value holds, in any case, or a label's key.
    """

    what = "loops"

    labels: Mapping[str, str] = EMPTY
    selector: str | None = None
    definition: str | None = None
    mode: str | None = None
    model: str | None = None
    status: LoopStatus | None = None
    search: str | None = None
    after: str | None = None

    def __post_init__(self) -> None:
        requirements(self.selector)


class GetVersions(Query, frozen=True, kw_only=True):
    """The current versions of some loops: a cheap check that no event was missed."""

    what = "versions"

    loops: tuple[str, ...]
    can_wait: bool = False  # up to half a second, to share the service's work with other checks


class GetNews(GetVersions, frozen=True, kw_only=True):
    """The records after a position, of the loops that a follower has named in `loops` so far.

    `number` counts the follower's questions, and `answered` is the last whose answer it took, or 0
    to begin again. With `can_wait`, the answer comes with the first record, or within a second.
    """

    what = "news"

    follower: str
    number: Positive
    answered: Count = 0
    after: Count = 0
    leave: tuple[str, ...] = ()  # loops to follow no longer

    def __post_init__(self) -> None:
        limits.check_text("follower", self.follower, limits.WORD)


class GetDefinition(Query, frozen=True, kw_only=True):
    """A revision of a definition, bound; by default the latest."""

    what = "definition"
    about = "definition"

    revision: Count | None = None


class GetCatalog(Query, frozen=True, kw_only=True):
    """A revision of a catalog; by default the latest."""

    what = "catalog"
    about = "catalog"

    revision: Count | None = None


class Resolve(Query, frozen=True, kw_only=True):
    """The runtime that a catalog gives an agent."""

    what = "resolve"
    about = "catalog"

    agent: str = ""
    harness: str | None = None
    source: str | None = None
    alias: str | None = None
    effort: str | None = None


class ResolveTarget(Query, frozen=True, kw_only=True):
    """The runtime behind a target alias, such as `fast@high`."""

    what = "resolve_target"
    about = "catalog"

    agent: str = ""
    effort: str = ""
    harness: str | None = None
    source: str | None = None
    target_alias: str | None = None


class GetHistory(Paged, frozen=True, kw_only=True):
    """A loop's records after a version.

    With `explaining`, only enough of them to tell who set each part of that version.
    """

    what = "history"
    about = "loop"

    explaining: Positive | None = None
    after: Count | None = None


class GetJournal(Paged, frozen=True, kw_only=True):
    """All records after a position. With `journal_id`, a cursor from another journal is refused.

    `salvage` reads what is left of a journal that has lost records.
    """

    what = "journal"

    after: Count | None = None
    journal_id: str | None = None
    salvage: bool = False


class GetTurnJournal(GetJournal, frozen=True, kw_only=True):
    """All turn records after a position in their stream."""

    what = "turn_journal"


class ListTurns(Paged, frozen=True, kw_only=True):
    """A loop's turns, in the order that they were recorded."""

    what = "turns"
    about = "loop"

    open: bool | None = None
    turn: str | None = None
    before_version: Count | None = None
    after: Count | None = None


class GetOverride(Paged, frozen=True, kw_only=True):
    """How far an override has come, with a page of the loops that refuse it."""

    what = "override"
    about = "override"

    at_version: Positive | None = None  # gives the terms of that record, with no counts
    after: str | None = None


class ListOverrides(Paged, frozen=True, kw_only=True):
    """All overrides, by name."""

    what = "overrides"

    after: str | None = None


class ListDefinitions(Paged, frozen=True, kw_only=True):
    """All definitions, by name, each with its rollout."""

    what = "definitions"

    after: str | None = None


class GetRollout(Paged, frozen=True, kw_only=True):
    """A definition's revisions and its rollout, with a page of the loops that cannot be moved."""

    what = "rollout"
    about = "definition"

    after: str | None = None


class Question(Paged, frozen=True, kw_only=True):
    """About the whole fleet. A selector goes by the labels that a loop had at the time.

    `team` keeps what concerns the definitions that it owns now.
    """

    since: Instant | None = None
    until: Instant | None = None
    selector: str | None = None
    team: str | None = None
    after: Count | None = None

    def __post_init__(self) -> None:
        times = self.since, self.until
        if all(t and t.tzinfo for t in times) and self.since > self.until:  # type: ignore[operator]
            raise ChangeError("bad_request", "since is later than until", field="since")
        requirements(self.selector)


class GetLog(Question, frozen=True, kw_only=True):
    """Who changed what, newest first. A type is a word such as `mode_changed`, or `override`."""

    what = "log"

    by: tuple[str, ...] = ()
    types: tuple[str, ...] = ()


class ListFleetTurns(Question, frozen=True, kw_only=True):
    """The turns of all loops, the last recorded first. `model` is an alias or a name."""

    what = "fleet_turns"

    loop: str | None = None
    model: str | None = None
    outcome: Ending | Literal["abandoned", "open"] | None = None


class GetUsage(Question, frozen=True, kw_only=True):
    """The turns that have ended, with their tokens and cost, in groups."""

    what = "usage"

    by: tuple[str, ...] = ()
    definition: str | None = None
    dearest_first: bool = False  # else the groups come by name

    def __post_init__(self) -> None:
        super().__post_init__()
        limits.check_size("by", len(self.by), limits.GROUPS, "items")
        for group in self.by:
            if group not in GROUPS and not (group.startswith("label:") and group != "label:"):
                message = f"{quoted(group)} is no way to group; use label:KEY, or {listed(GROUPS)}"
                raise ChangeError("bad_request", message, field="by", allowed=GROUPS)


class ListModels(Paged, frozen=True, kw_only=True):
    """The health of each definition's models."""

    what = "models"

    after: Count | None = None


class ListIncidents(Paged, frozen=True, kw_only=True):
    """The latest outages that caused a failover, newest first. With `id`, one with its steps."""

    what = "incidents"

    id: Positive | None = None
    failover: str | None = None
    since: Instant | None = None  # leaves out those that had ended by then
    after: Count | None = None


class ListTeams(Query, frozen=True, kw_only=True):
    """All teams, by name."""

    what = "teams"


class WhoAmI(Query, frozen=True, kw_only=True):
    """An actor's groups and teams. Over HTTP, it is by default the one who is logged in."""

    what = "whoami"

    actor: str | None = None

    def __post_init__(self) -> None:
        limits.check_text("actor", self.actor, limits.WORD)


class ListProposals(Paged, frozen=True, kw_only=True):
    """The proposals, newest first."""

    what = "proposals"

    status: ProposalStatus | None = None
    after: Count | None = None


class GetProposal(Query, frozen=True, kw_only=True):
    """A proposal, with its dry run."""

    what = "proposal"
    about = "proposal"


class ListSpendLimits(Paged, frozen=True, kw_only=True):
    """How each spend limit stands, by name; or those over one loop, as they stand for it."""

    what = "spend_limits"

    loop: str | None = None
    wait: bool = True  # a moment, for a new limit's count of earlier spend
    after: str | None = None


class GetSpendLimit(Query, frozen=True, kw_only=True):
    """One of a spend limit's records; by default the latest."""

    what = "spend_limit"
    about = "spend_limit"

    at_version: Positive | None = None


class GetSummary(Query, frozen=True, kw_only=True):
    """How many loops are wanted on each setting, and how many open turns run on it."""

    what = "summary"


class GetChoices(Query, frozen=True, kw_only=True):
    """The names that filters and overrides can use. Each list is cut at 500."""

    what = "choices"


class GetStatus(Query, frozen=True, kw_only=True):
    """What each replica finds wrong. It is answered even when nothing else can be."""

    what = "status"


QUERIES: dict[str, type[Query]] = {
    query.what: query
    for query in (
        *(GetHandle, ListLoops, GetVersions, GetDefinition, GetCatalog, Resolve, ResolveTarget),
        *(GetHistory, GetJournal, GetTurnJournal, ListTurns, GetOverride, ListOverrides),
        *(ListTeams, WhoAmI, ListProposals, GetProposal),
        *(ListDefinitions, GetRollout, GetLog, ListFleetTurns, GetUsage, ListModels, GetStatus),
        *(ListIncidents, GetSummary, GetChoices, GetNews),
        *(ListSpendLimits, GetSpendLimit),
    )
}
