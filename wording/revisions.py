"""Words definitions, what their revisions change, and their rollouts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile

from msgspec.structs import replace

from ..domain.drift import Applied, is_taken_back
from ..events.definition import BoundMode
from ..events.errors import counted, listed
from ..events.questions import Difference
from ..events.rollout import DefinitionReport, RevisionReport, RolloutReport, Share
from .layout import Caution, Cell, Changes, Columns, Link, Said, State, Table, table
from .values import mode_name, some

_SHOWN = 120  # characters of a value that differs
_NOISE = re.compile(r"\.model\.sampling\.effort$|^keeps_place$")  # the first repeats the effort
_OF_A_MODE = re.compile(r"(?:base|modes\.(?P<mode>[^.]+))\.(?P<part>.+)")


def applied(item: Applied, dry_run: bool) -> Said:
    state = "is unchanged at" if not item.changed else "would become" if dry_run else "is now"
    unusual = item.base and item.changes and item.base != item.revision - item.changed
    against = f"; compared with {item.base}, the default" if unusual else ""
    yield f"{item.kind} {item.name} {state} revision {item.revision}{against}"
    yield Changes([Difference(d.field, *_excerpts(d.before, d.after)) for d in item.changes])


def rollouts_after_apply(reports: Iterable[DefinitionReport]) -> Said:
    for report in reports:
        yield f"{report.name}: {rollout_text(report.rollout)}"
        if is_taken_back(report):
            what = f"revision {report.latest} was taken back, and the files still have it"
            yield Caution(f"{report.name}: {what}. Undo it there, or ship it with --again.")


def share_text(revision: int, share: Share) -> str:
    loops = f"the loops with {share.selector}" if share.selector else "its loops"
    return f"revision {revision} to {share.percent:g}% of {loops}"


def rollout_text(rollout: RolloutReport | None) -> str:
    if rollout is None:
        return "-"
    left = f", {rollout.refused:,} refused" * bool(rollout.refused) + ", moving" * rollout.moving
    left += f"; {rollout.resting:,} resting will move on waking" * bool(rollout.resting)
    if rollout.taken_back:
        by = f"by {rollout.updated_by}; new loops get {rollout.revision}"
        return f"revision {rollout.taken_back} taken back {by}{left}"
    rest = f"; other new loops get {rollout.base}" if rollout.canary else ""
    counts = f"{rollout.moved:,} of {rollout.matched:,} moved"
    counts = counts if rollout.matched else "no running loop is in its share"
    return f"{share_text(rollout.revision, rollout)}{rest} ({counts}{left})"


def rollout_verdict(report: DefinitionReport, changed: bool, dry_run: bool) -> Said:
    state = "is unchanged" if not changed else "would be" if dry_run else "is now"
    rollout = (
        replace(report.rollout, moving=False) if report.rollout and dry_run else report.rollout
    )
    yield f"The rollout of {report.name} {state}: {rollout_text(rollout)}"
    yield from pinned(report)


def pinned(report: DefinitionReport) -> Said:
    """Names the loops that taking a canary back has left on its revision."""
    if (it := report.rollout) and it.pinned:
        loops = some([Link("loop", name) for name in it.pinned_loops], it.pinned)
        stay = (
            f"Still on revision {it.taken_back}, which was named for {counted(it.pinned, 'loop')}"
        )
        remedy = f"loopsteer rollout {report.name} --revision {it.revision} --redefine"
        yield Caution([f"{stay}: ", *loops, f". `{remedy}` moves those too."])


def revisions(report: DefinitionReport) -> Table:
    def number(each: RevisionReport) -> Cell:
        link = Link("definition", report.name, each.revision, f"{report.name}@{each.revision}")
        if each.revision == report.default:
            return [link, " ", State("default")]
        return [link, " ", State("taken back")] if each.taken_back else link

    columns: Columns[RevisionReport] = {
        "Revision": number,
        "Loops": lambda each: each.loops,
        "Defined": lambda each: each.defined_at,
        "By": lambda each: each.defined_by,
        "Reason": lambda each: each.reason or "",
    }
    return table(columns, report.revisions)


def prompt_name(part: str) -> str:
    mode = part.removeprefix("modes.").removesuffix(".instructions")
    named = {"system": "System prompt", "instructions": "Instructions"}
    return named.get(part, f"Instructions of the mode {mode}")


def readable(differences: Iterable[Difference]) -> list[Difference]:
    """Takes the JSON out of differences, and says once what several modes have in common."""
    alike = defaultdict[Difference, list[str]](list)
    for it in differences:
        if _NOISE.search(it.field):
            continue
        found = _OF_A_MODE.fullmatch(it.field)
        field = found["part"] if found else it.field.removeprefix("select.")
        field = field if "." in field else field.replace("_", " ")  # a path may hold users' names
        same = Difference(re.sub(r"^set\.", "sets ", field), _bare(it.before), _bare(it.after))
        alike[same] += [mode_name(found["mode"] or "")] if found else []
    return [
        replace(it, field=f"{it.field} in {listed(modes)}") if modes else it
        for it, modes in alike.items()
    ]


def _bare(text: str | None) -> str | None:
    """Writes a value in JSON as people would. Other text, such as a mode's name, stays."""
    with suppress(ValueError, RecursionError):
        match json.loads(text or ""):
            case str(value):
                return value
            case bool(value):
                return "yes" if value else "no"
            case float(value) if text == repr(value):
                return f"{value:.10g}"
            case [*items] if all(isinstance(item, str) for item in items):
                return ", ".join(items) or "none"
    return text


def _in_use(report: DefinitionReport) -> Cell:
    return ", ".join(f"{r.loops:,} on {r.revision}" for r in report.revisions if r.loops) or None


def _excerpts(before: str | None, after: str | None) -> Iterator[str | None]:
    """Cuts two long texts, such as prompts, to the place where they begin to differ."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(before or "", after or "", strict=False))
    start = max(len([*alike]) - 30, 0)
    for text in (before, after):
        if text is None or len(text) <= _SHOWN:
            yield text
        else:
            end = start + _SHOWN
            yield "…" * bool(start) + text[start:end] + "…" * (len(text) > end)


MODES: Columns[BoundMode] = {
    "Mode": lambda mode: mode_name(mode.name),
    "Model": lambda mode: mode.model_alias or mode.model.name,
    "Effort": lambda mode: mode.effort,
    "Tools": lambda mode: ", ".join(mode.tools) or None,
    "Instructions": lambda mode: mode.instructions or None,
}
DEFINITIONS: Columns[DefinitionReport] = {
    "Definition": lambda report: Link("definition", report.name),
    "Latest": lambda report: report.latest,
    "Default": lambda report: report.default,
    "Loops": _in_use,
    "Defined": lambda report: report.revisions[-1].defined_at,
    "By": lambda report: report.revisions[-1].defined_by,
    "Rollout": lambda report: rollout_text(report.rollout),
}
