"""Puts an override, its progress and its dry run into words."""

from collections.abc import Sequence

from msgspec.structs import asdict, astuple

from ...client.adoption import awaiting
from ...events.override import LapsedTurn, LoopRefusal, Move, OverrideReport, Parts, Terms
from ...events.replies import OverrideDone
from ...projections.history import labels_text
from .loops import LAPSED
from .output import counted, dollars, print_table, say, shown, when

_LOOPS_NAMED = 50


def print_overrides(reports: Sequence[OverrideReport]) -> None:
    def row(report: OverrideReport) -> Sequence[object]:
        counts = report.matched, report.applied, report.adopted, report.refused
        numbers = counts if report.active or report.sweeping else ("-",) * 4
        said = report.updated_by, terms_summary(report), report.reason or ""
        return report.name, report.status, *numbers, *said

    header = "OVERRIDE STATUS MATCHED APPLIED ADOPTED REFUSED BY TERMS REASON"
    print_table(header.split(), map(row, reports))
    for report in reports:
        if report.lapsed:
            say(f"{LAPSED}: turns of {counted(report.lapsed, 'loop')}, from before {report.name}")


def print_verdict(done: OverrideDone, dry_run: bool, changed: str, unchanged: str) -> None:
    state = unchanged if not done.changed else f"{'would be' if dry_run else 'is'} {changed}"
    say(f"Override {done.override.name} {state}{' (dry run)' * dry_run}")
    if kept_until := done.override.kept_until:
        say(f"No return is tried until {when(kept_until)}.")
    if barred_until := done.override.barred_until:
        say(f"It is not set again until {when(barred_until)}.")


def print_counts(
    report: OverrideReport,
    carried_before: int,
    in_turn: Sequence[str],
    lapsed: Sequence[LapsedTurn],
) -> None:
    waiting = f"still in a turn {report.in_turn:,}"
    if report.active:
        counts = (
            f"applied {report.applied:,}, adopted {report.adopted:,}, {waiting}, "
            f"refused {report.refused:,}"
        )
        say(f"Matched {counted(report.matched, 'loop')}: {counts}")
    else:
        say(f"Removed from {counted(carried_before, 'loop')}; {waiting}")
    if report.resting:
        say(f"It also selects {counted(report.resting, 'resting loop')}, to be moved on waking.")
    if in_turn:
        say(f"Still in a turn: {_some(in_turn, report.in_turn)}")
    if report.awaited:
        say(f"None counts as adopted yet: {awaiting(report.awaited)}.")
    if lapsed:
        turns = [f"{loop}/{turn}" for loop, turn in map(astuple, lapsed)]
        say(f"{LAPSED}: {_some(turns, max(len(turns), report.lapsed))}")


def print_refusals(report: OverrideReport, refusals: Sequence[LoopRefusal], dry_run: bool) -> None:
    by_reason: dict[str, list[str]] = {}
    for refusal in refusals:
        by_reason.setdefault(f"{refusal.message} [{refusal.kind}]", []).append(refusal.loop)
    if refusals:
        say(f"{'Would be refused' if dry_run else 'Refused'} by {counted(report.refused, 'loop')}:")
    for reason, loops in by_reason.items():
        say(f"  {reason}: {_some(loops, len(loops))}")
    if report.selects_nothing:
        stands = f" It stands for loops that start later; `loopsteer revert {report.name}` ends it."
        say(f"No running loop matches.{'' if dry_run else stands}")


def print_moves(moves: Sequence[Move]) -> None:
    def row(move: Move) -> Sequence[object]:
        notes = ["effort adjusted"] * move.effort_adjusted + [
            "smaller context window"
        ] * move.smaller_window
        if (move.cost_before, move.cost_after) != (0, 0):
            notes.append(f"{dollars(move.cost_before)} → {dollars(move.cost_after)} an hour")
        after = "unchanged" if move.after == move.before else _parts_text(move.after)
        return move.loops, _parts_text(move.before), after, ", ".join(notes)

    if moves:
        print_table(("LOOPS", "FROM", "TO", "NOTE"), map(row, moves))


def _some(loops: Sequence[str], total: int) -> str:
    more = total - min(len(loops), _LOOPS_NAMED)
    return ", ".join(loops[:_LOOPS_NAMED]) + (f" and {more:,} more (see --json)" if more else "")


def _parts_text(parts: Parts) -> str:
    return ", ".join(
        f"{part} {shown(value)}" for part, value in asdict(parts).items() if value is not None
    )


def terms_text(terms: Terms) -> dict[str, str]:
    select = terms.select
    which = [labels_text(select.labels)] if select.labels else []
    which += [select.selector] if select.selector else []
    which += [f"definition {select.definition}"] if select.definition else []
    which += [f"revision {' or '.join(map(str, select.revisions))}"] if select.revisions else []
    which += [f"but {_some(select.but, len(select.but))}"] if select.but else []
    models = [terms.when_model, *terms.or_models] if terms.when_model else []
    models += [f"any of {provider}" for provider in terms.when_providers]
    at = f" at {terms.when_base_url}" if terms.when_base_url else ""
    return {
        "loops": " ".join(which) or "all",
        "percent": f"{100 if select.percent is None else select.percent:g}",
        "when model": (" or ".join(models) or "any") + at,
        "set": _parts_text(terms.set),
        "expires": when(terms.expires_at) if terms.expires_at else "never",
        **({"kept until": when(terms.kept_until)} if terms.kept_until else {}),
        **({"not set again until": when(terms.barred_until)} if terms.barred_until else {}),
        "interrupt": "yes" if terms.interrupt else "no",
        "handover": "yes" if terms.handover else "no",
    }


def terms_summary(terms: Terms) -> str:
    usual = {
        "percent": "100",
        "when model": "any",
        "expires": "never",
        "interrupt": "no",
        "handover": "no",
    }
    return "; ".join(
        f"{field} {text}" for field, text in terms_text(terms).items() if usual.get(field) != text
    )
