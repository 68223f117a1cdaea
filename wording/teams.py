"""Words teams, proposals, and the names that stand behind a change."""

from collections.abc import Mapping
from typing import Any, Protocol

from ..events.errors import counted, listed
from ..events.proposal import ProposalReport
from ..events.replies import TeamsDone, WhoReply
from ..events.team import TeamReport
from ..projections.history import flattened
from .layout import Caution, Cell, Changes, Columns, Diff, Link, Reason, Said, State, Table

_DOCUMENTS = "definition", "entries", "teams"  # of a command. Their changes say more than they do.


class Backed(Protocol):
    @property
    def team(self) -> str | None: ...
    @property
    def approved_by(self) -> str | None: ...
    @property
    def emergency(self) -> bool: ...


def backing(change: Backed) -> str:
    """Follows the author's name: whose right was used, and who approved."""
    team = f" for {change.team}" if change.team else ""
    approved = f", approved by {change.approved_by}" if change.approved_by else ""
    return team + approved + ", in an emergency" * change.emergency


def would_need_approval(teams: tuple[str, ...]) -> Caution:
    return Caution(f"This needs approval by {listed(teams)}, so it has to be proposed.")


def teams_set(done: TeamsDone, dry_run: bool) -> Said:
    state = "are unchanged at" if not done.changed else "would become" if dry_run else "are now"
    yield f"the teams {state} version {done.version}"
    yield Changes(done.changes)


def whoami(who: WhoReply) -> Table:
    rows = [
        ("actor", who.actor),
        ("groups", ", ".join(who.groups) or None),
        ("member of", ", ".join(who.teams) or None),
        ("agent of", ", ".join(who.agent_of) or None),
        ("admin", "yes" if who.admin else "no"),
    ]
    return Table((), rows)


def proposal(report: ProposalReport) -> Said:
    """Says all that an approver should see: what is asked for, and what its dry run gave."""
    yield [f"Proposal {report.id}: {_what(report)}, by {report.proposed_by}", Reason(report.reason)]
    if fields := asked(report):
        yield f"It asks for {fields}"
    yield from proposed_change(report)
    yield standing(report)


def asked(report: ProposalReport) -> str:
    left_out = ("reason", *_DOCUMENTS) if report.changes or report.diff else ("reason",)
    fields = {name: value for name, value in report.command.items() if name not in left_out}
    return ", ".join(f"{name} = {value}" for name, value in flattened(fields))


def proposed_change(report: ProposalReport) -> Said:
    yield Changes(report.changes)
    yield Diff(report.diff or "")
    if (loops := _loops_reached(report.dry_run or {})) is not None:
        yield f"Its dry run reached {counted(loops, 'running loop')}."


def title(report: ProposalReport) -> str:
    what = _what(report)
    return what[0].upper() + what[1:]


def standing(report: ProposalReport) -> Cell | Caution:
    match report.status:
        case "pending":
            return ["Nothing has changed yet. It waits for approval until ", report.expires_at, "."]
        case "applied":
            return f"It is applied, with the approval of {report.decided_by}."
        case "approved":
            return f"{report.decided_by} has approved it, and it is being applied."
        case "rejected":
            return f"{report.decided_by} has rejected it."
        case "expired":
            return Caution(["It expired at ", report.expires_at, "."])
        case "failed":
            return Caution(f"It has failed: {report.error and report.error.message}")


def _what(report: ProposalReport) -> str:
    return f"{report.verb.replace('_', ' ')} {report.name}"


def _loops_reached(dry_run: Mapping[str, Any]) -> int | None:
    swept = dry_run.get("override") or dry_run.get("definition", {}).get("rollout") or {}
    return swept.get("matched") or None


TEAMS: Columns[TeamReport] = {
    "Team": lambda team: [team.name, " ", State("admin")] if team.admin else team.name,
    "Members": lambda team: ", ".join(team.members) or None,
    "Agents": lambda team: ", ".join(team.agents) or None,
    "Definitions": lambda team: ", ".join(team.definitions) or None,
    "Approval": lambda team: "every loop" if team.approval is True else team.approval or None,
}
PROPOSALS: Columns[ProposalReport] = {
    "Proposal": lambda report: Link("proposal", report.id),
    "Status": lambda report: State(report.status),
    "Change": _what,
    "By": lambda report: report.proposed_by,
    "Proposed": lambda report: report.proposed_at,
    "Decided by": lambda report: report.decided_by,
    "Reason": lambda report: report.reason or "",
}
