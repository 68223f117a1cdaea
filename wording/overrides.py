"""Words an override or a failover: its terms, its dry run and its progress."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import asdict

from ..domain.failover import evidence_text, kept_reason
from ..events.errors import counted, listed
from ..events.override import LoopRefusal, Move, OverrideReport, Parts, Select, Terms
from ..events.questions import Difference
from ..events.replies import OverrideDone, OverridePage
from ..projections.history import labels_text
from .layout import Caution, Cell, Changes, Columns, Diff, Link, Reason, Said, State, table
from .values import LAPSED, awaiting, dollars, mode_name, plain, some, tools

_TIMES = "expires", "kept until", "not set again until"
_DIFFS = 3  # the most that a dry run shows


def terms(terms: Terms) -> dict[str, Cell]:
    """Returns every term by its name. `override --json` gives its changes by these names."""
    select = terms.select
    models = [terms.when_model, *terms.or_models] if terms.when_model else []
    models += [f"any of {provider}" for provider in terms.when_providers]
    endpoint = terms.when_base_url
    if endpoint == "" and not terms.evidence:  # a failover always has it, so there it is noise
        endpoint = "the provider's own URL"
    found: dict[str, Cell] = {
        "loops": scope_text(select) or "all",
        "percent": f"{100 if select.percent is None else select.percent:g}",
        "when model": (" or ".join(models) or "any") + (f" at {endpoint}" if endpoint else ""),
        "set": _parts_text(terms.set),
        "expires": terms.expires_at or "never",
        "kept until": terms.kept_until,
        "not set again until": terms.barred_until,
        "interrupt": "yes" if terms.interrupt else "no",
        "handover": "yes" if terms.handover else "no",
    }
    return {name: term for name, term in found.items() if term is not None}


def scope_text(select: Select) -> str:
    """Says which loops are chosen, or nothing if all are."""
    which = [labels_text(select.labels)] if select.labels else []
    which += [select.selector] if select.selector else []
    which += [f"definition {select.definition}"] if select.definition else []
    which += [f"revision {' or '.join(map(str, select.revisions))}"] if select.revisions else []
    which += [f"but {plain(some(select.but))}"] if select.but else []
    which += [f"within {listed(select.teams)}"] if select.teams else []
    return " ".join(which)


def summary(of: Terms) -> Cell:
    """Returns the terms in one line, without those that have their default."""
    said = terms(of)
    times: list[Cell] = [[f"; {n} ", said[n]] for n in _TIMES if said.get(n, "never") != "never"]
    if of.evidence:  # its share and its exceptions are only the present trial
        return [f"{said['set']} in place of {of.when_model}, for {of.select.definition}", *times]
    share = "" if said["percent"] == "100" else f"{said['percent']}% of "
    loops, model = plain(said["loops"]), plain(said["when model"])
    if model != "any":
        model = re.sub("^any at ", "a model at ", model)
        loops = f"the loops on {model}" if loops == "all" else f"{loops}, while on {model}"
    how = "; interrupts open turns" * of.interrupt + "; hands open runs over" * of.handover
    return [f"{said['set']} on {share}{'all loops' if loops == 'all' else loops}{how}", *times]


def changed_terms(before: Terms | None, after: Terms) -> list[Difference]:
    old = {name: plain(term) for name, term in terms(before).items()} if before else {}
    new = {name: plain(term) for name, term in terms(after).items()}
    return [
        Difference(name, old.get(name), new[name]) for name in new if old.get(name) != new[name]
    ]


def failover(report: OverrideReport) -> Said:
    """Says where a failover stands, and why it was made. Says nothing of other overrides."""
    if not (evidence := report.evidence):
        return
    model, backup = report.when_model, report.set.model
    if not report.active:
        yield f"The failover is over: it no longer keeps any loop off {model}."
    elif report.kept_until and evidence.step == "held":
        yield [f"{report.kept_by} keeps the loops on {backup} until ", report.kept_until, "."]
    elif evidence.step == "held":
        yield f"{model} is down, so its loops run on {backup}. They return in steps when it works."
    else:
        yield f"{model} is being tried again, on {evidence.step}. The other loops stay on {backup}."
    yield f"Why: {evidence_text(evidence)}."
    if evidence.relapses:
        yield f"{model} has failed again {counted(evidence.relapses, 'time')} since it first did."


def verdict(done: OverrideDone, before: OverrideReport | None, ends: bool, dry_run: bool) -> Said:
    """Says what a command did to an override. `ends` is true of a revert and a failover's end."""
    report = done.override
    noun, verbs = "Override", ("set", "reverted")
    if report.evidence:
        noun, verbs = "Failover", (f"kept on {report.set.model}", "ended")
    state = f"{'would be' if dry_run else 'is'} {verbs[ends]}"
    if not done.changed:
        state = "had already ended" if ends else "is unchanged"
    yield f"{noun} {report.name} {state}{' (dry run)' * dry_run}"
    if report.kept_until:
        yield ["No return is tried until ", report.kept_until, "."]
    if report.barred_until:
        yield ["It is not set again until ", report.barred_until, "."]
    is_preview = dry_run and done.changed
    if is_preview and before and not (ends or report.evidence or report.keeps_place):
        yield Caution(["That name is in use, so this replaces: ", summary(before), "."])
    if is_preview and before and before.kept_until:
        why = Reason(None if before.reason == kept_reason(before) else before.reason)
        yield Caution([f"{before.kept_by} has kept it until ", before.kept_until, why])
    if is_preview and report.evidence and not before:
        left = "only holds the next one off" if ends else "moves its loops away again"
        yield Caution(f"The failover is over already, so this {left}.")
    if not (ends or report.evidence):
        yield Changes(changed_terms(before, report))
    if is_preview and before and before.evidence and ends:
        back = f"Its loops would go back from {before.set.model} to {before.when_model} at once"
        yield Caution(f"{back}, before the trials have shown that it works again.")
    elif is_preview and before and ends:
        yield ["That takes off ", summary(before), "."]
    elif is_preview and (before or report.expires_at):
        yield ["In all: ", summary(report), "."]


def preview(done: OverrideDone) -> Said:
    if done.moves:
        moving = sum(move.loops for move in done.moves if move.after != move.before)
        yield f"That changes the setting of {counted(moving, 'running loop')}."
        yield table(_MOVES, done.moves)
    defying = Counter[tuple[str | None, str]]()
    for move in done.moves:
        if move.against_failover:
            defying[move.after.model, move.against_failover] += move.loops
    for (model, name), loops in defying.items():
        sends = f"That sends {counted(loops, 'loop')} to {model}, which "
        yield Caution([sends, Link("override", name), " keeps loops off."])
    if lost := sorted({tool for move in done.moves for tool in move.lost_tools}):
        yield Caution(f"Loops would lose {tools(lost)}.")
    yield from map(Diff, [*dict.fromkeys(move.diff for move in done.moves if move.diff)][:_DIFFS])
    yield from _resting(done.override)
    yield from refusals(done.override, done.refusals, dry_run=True)


def progress(page: OverridePage, carried: int = 0, was_active: bool = False) -> Said:
    """Says how far the loops have followed. `carried` counts those that had it before a revert."""
    report = page.override
    waiting = f"still in a turn {report.in_turn:,}"
    if report.active:
        counts = f"applied {report.applied:,}, adopted {report.adopted:,}, {waiting}"
        yield f"Matched {counted(report.matched, 'loop')}: {counts}, refused {report.refused:,}"
    elif was_active:
        yield f"It has since {'expired' if report.status == 'expired' else 'been reverted'}."
    elif report.sweeping:
        yield f"It is still to be removed from {counted(report.applied, 'loop')}."
    elif carried:
        yield f"Removed from {counted(carried, 'loop')}; {waiting}"
    else:
        yield "No loop carries it any more."
    yield from _resting(report)
    if page.in_turn:
        loops = [Link("loop", loop) for loop in page.in_turn]
        yield Caution(["Still in a turn: ", some(loops, report.in_turn)])
    if report.awaited:
        yield Caution(f"None counts as adopted yet: {awaiting(report.awaited)}.")
    if page.lapsed:
        turns = [f"{each.loop}/{each.turn}" for each in page.lapsed]
        yield Caution([f"{LAPSED}: ", some(turns, report.lapsed)])
    yield from refusals(report, page.refusals)


def refusals(report: OverrideReport, refused: Sequence[LoopRefusal], dry_run: bool = False) -> Said:
    by_reason = defaultdict[str, list[Link]](list)
    for refusal in refused:
        by_reason[f"{refusal.message} [{refusal.kind}]"].append(Link("loop", refusal.loop))
    if report.refused and (refused or report.active):
        verb = "Would be refused" if dry_run else "Refused"
        yield Caution(f"{verb} by {counted(report.refused, 'loop')}{':' if refused else '.'}")
    for reason, loops in by_reason.items():
        yield [f"  {reason}: ", some(loops)]
    if report.selects_nothing:
        stands = f" It stands for loops that start later; `loopsteer revert {report.name}` ends it."
        yield Caution(f"No running loop matches.{'' if dry_run else stands}")


def listing(reports: Sequence[OverrideReport]) -> Said:
    yield table(_OVERRIDES, reports)
    yield from lapses(reports)


def lapses(reports: Sequence[OverrideReport]) -> Said:
    for report in reports:
        if report.lapsed:
            loops = counted(report.lapsed, "loop")
            yield Caution(f"{LAPSED}: turns of {loops}, from before {report.name}")


def _resting(report: OverrideReport) -> Said:
    if report.resting:
        yield f"It also selects {counted(report.resting, 'resting loop')}, to be moved on waking."


def _parts_text(parts: Parts) -> str:
    chosen = {part: value for part, value in asdict(parts).items() if value is not None}
    return ", ".join(f"{part} {mode_name(value)}" for part, value in chosen.items())


def _notes(move: Move) -> str:
    notes = ["effort adjusted"] * move.effort_adjusted
    notes += ["smaller context window"] * move.smaller_window
    if (move.cost_before, move.cost_after) != (0, 0):
        notes.append(f"{dollars(move.cost_before)} → {dollars(move.cost_after)} an hour")
    return ", ".join(notes)


def _while_live(report: OverrideReport, count: int) -> int | None:
    return count if report.active or report.sweeping else None


_MOVES: Columns[Move] = {
    "Loops": lambda move: move.loops,
    "From": lambda move: _parts_text(move.before),
    "To": lambda move: "unchanged" if move.after == move.before else _parts_text(move.after),
    "Note": _notes,
}
_OVERRIDES: Columns[OverrideReport] = {
    "Override": lambda report: Link("override", report.name),
    "Status": lambda report: State(report.status),
    "Matched": lambda report: _while_live(report, report.matched),
    "Applied": lambda report: _while_live(report, report.applied),
    "Adopted": lambda report: _while_live(report, report.adopted),
    "Refused": lambda report: _while_live(report, report.refused),
    "By": lambda report: report.updated_by,
    "Terms": summary,
    "Reason": lambda report: report.reason or "",
}
