"""Words an outage of a model: how it stands, and each step of its failovers."""

from collections.abc import Iterable
from datetime import datetime

from ..domain.failover import evidence_text
from ..events.errors import counted
from ..events.incident import Incident, IncidentStep
from ..events.override import OverrideReport
from .layout import Cell, Columns, Link, Reason, Said, State, Table, table
from .values import duration


def state(incident: Incident) -> State:
    """A person may have ended the failover of a model that is still down."""
    if incident.ended_at is None:
        return State("down")
    return State("recovered" if incident.steps[-1].kind == "returned" else "ended")


def headline(incident: Incident) -> Cell:
    if incident.ended_at is None:
        return [f"{incident.model} is down since ", incident.began_at]
    what = "was down" if state(incident) == "recovered" else "was kept off"
    return [f"{incident.model} {what} for {_length(incident)}, from ", incident.began_at]


def moved(incident: Incident, report: OverrideReport) -> Cell:
    loops = counted(incident.moved.get(report.name, 0), "loop")
    of = Link("definition", report.select.definition or "")
    behind = f"; {report.in_turn:,} still in a turn from before" * bool(report.in_turn)
    return [f"{loops} of ", of, f", from {report.when_model} to {report.set.model}{behind}"]


def next_trial(incident: Incident, report: OverrideReport, now: datetime) -> Cell:
    if (due := incident.next_trials.get(report.name)) is None:
        return f"under way, on {report.evidence and report.evidence.step}"
    if due <= now:
        return "with the next run that starts"
    kept = f", as {report.kept_by} has kept it until then" if report.kept_until else ""
    return [f"in {duration((due - now).total_seconds())}, at ", due, kept]


def step(it: IncidentStep) -> Cell:
    loops: Cell = ["the loops of ", Link("definition", it.definition)]
    match it.kind:
        case "moved":
            return ["Moved ", loops, f" from {it.alias} to {it.to}"]
        case "tried":
            return [
                f"Tried {it.alias} again, on {it.evidence.step} of ",
                Link("definition", it.definition),
            ]
        case "relapsed":
            return [f"{it.alias} failed again, so ", loops, f" run on {it.to}"]
        case "kept":
            return [f"{it.actor} kept ", loops, f" on {it.to} until ", it.until]
        case "ended":
            return [f"{it.actor} ended the failover of ", loops]
    return ["Returned ", loops, f" to {it.alias}"]


def why(it: IncidentStep) -> str | None:
    if it.kind in ("moved", "relapsed"):
        return evidence_text(it.evidence)
    return None if it.kind == "tried" else it.reason


def timeline(incident: Incident) -> Said:
    yield headline(incident)
    yield Table((), [(it.time, [step(it), Reason(why(it))]) for it in incident.steps])


def listing(incidents: Iterable[Incident]) -> Table:
    return table(_COLUMNS, incidents)


def _length(incident: Incident) -> str | None:
    began, ended = incident.began_at, incident.ended_at
    return duration((ended - began).total_seconds()) if ended else None


_COLUMNS: Columns[Incident] = {
    "Incident": lambda it: Link("incident", str(it.id), text=f"{it.id}: {it.model}"),
    "State": state,
    "Began": lambda it: it.began_at,
    "Lasted": _length,
    "Last step": lambda it: step(it.steps[-1]),
}
