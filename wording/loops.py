"""Words a loop's setting, its open turns, and changes to it."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from ..events.commands import Change, Command, WireItem
from ..events.errors import LoopsteerError, counted, listed
from ..events.loop import Handle, Setting
from ..events.model import Model
from ..events.record import Record
from ..events.replies import LoopDone, LoopsPage
from ..projections.history import differences, model_text
from .layout import Caution, Cell, Changes, Columns, Link, Said, State, Table, table
from .values import LAPSED, mode_name, some, when

_REMARKS = {
    ("start", False): ": it is running already, and `start` never changes that",
    ("stop", True): ": it takes no new turn",
    ("interrupt", True): ", with its open turns interrupted",
    ("interrupt", False): ": no turn to interrupt",
}
INTERRUPTED_ALREADY = Caution("Its turns were interrupted already, but their agent still has them.")


def listing(page: LoopsPage) -> Table:
    def running(handle: Handle) -> str:
        if (turns := page.open_turns.get(handle.id)) is None:
            return "idle"
        is_behind = turns.oldest_version < handle.version
        return counted(turns.count, "turn") + f", still on v{turns.oldest_version}" * is_behind

    resting = {*page.resting}
    columns: Columns[Handle] = {
        "Loop": lambda handle: Link("loop", handle.id),
        "Status": lambda handle: State("resting" if handle.id in resting else handle.status),
        "Mode": lambda handle: mode_name(handle.mode),
        "Model": lambda handle: handle.model_alias or model_text(handle),
        "Effort": lambda handle: handle.effort,
        "Version": lambda handle: str(handle.version),
        "Running": running,
        "Definition": lambda handle: str(handle.definition),
        "Overrides": lambda handle: " ".join(handle.overrides) or None,
        "Labels": lambda handle: handle.labels,
    }
    return table(columns, page.handles)


def details(handle: Handle) -> Table:
    runtime = handle.runtime
    entry = f"{runtime.agent_harness}, {runtime.source}, {runtime.profile}" if runtime else None
    rows: dict[str, Cell] = {
        "loop": handle.id,
        "status": handle.status,
        "version": str(handle.version),
        "mode": f"{mode_name(handle.mode)}  (of {', '.join(map(mode_name, handle.modes))})",
        "model": model_text(handle),
        "effort": handle.effort,
        "definition": str(handle.definition),
        "catalog": entry and f"{handle.catalog}: {entry}",
        "identity": runtime.identity_digest if runtime else None,
        "labels": handle.labels,
        "overrides": " ".join(handle.overrides),
        "fallbacks": ", ".join(map(model_text, handle.fallbacks)),
        "updated": [handle.updated_at, f" by {handle.updated_by}"],
    }
    return Table((), [row for row in rows.items() if row[1]])


def activity(
    wanted: Handle, running: Mapping[Handle, int], lapsed: Sequence[str], resting: bool
) -> Said:
    """Says what a loop's open turns run on. `running` counts the turns on each Handle."""
    if not running:
        yield "No turn is open" + ("; it rests until its next one." if resting else ".")
    for pinned, count in running.items():
        turns = f"Running {counted(count, 'turn')} on version {pinned.version}"
        if pinned.version < wanted.version:
            yield Caution(f"{turns}, not yet adopted: {setting_text(pinned)}")
        elif pinned.runs_like(wanted):
            yield f"{turns}, as wanted."
        elif pinned.diverted_by or (pinned.model and pinned.model == _own_model(wanted)):
            yield Caution(f"{turns}, still on {model_text(pinned)}")
        else:
            yield Caution(f"{turns}, on the fallback {model_text(pinned)}")
    yield from _lapsed(lapsed)


def _own_model(handle: Handle) -> Model | None:
    return handle.fallbacks[-1].model if handle.diverted_by else handle.model


def change(command: Command, done: LoopDone, before: Handle | None) -> Said:
    """Says what a command did to a loop, or would do in a dry run."""
    handle, changes = done.handle, differences(before, done.handle)
    if command.verb == "stop":  # it also loses its overrides, but never runs without them
        changes = tuple(it for it in changes if it.field == "status")
    verb = "stays" if not done.changed else "would be" if command.dry_run else "is now"
    what = _REMARKS.get((command.verb, done.changed), "" if done.changed else ": nothing to change")
    if done.changed and not (what or changes or done.hidden_by):
        handover = getattr(command, "handover", False)
        what = ": its open runs are handed over" if handover else ": it follows its mode again"
    yield f"{handle.id} {verb} at version {handle.version}{what}{' (dry run)' * command.dry_run}"
    yield Changes(changes)
    if command.dry_run and done.changed and done.hidden_by and isinstance(command, Change):
        yield f"Its own selection would get {listed([*map(_item_text, command.changes)])}."
    if command.dry_run and changes and getattr(command, "handover", False):
        yield "Its open runs would be handed over to that at their next request."
    if sizes := smaller_window(before, handle):
        risk = "which a long conversation may not fit"
        yield Caution(f"It has a smaller context window ({sizes}), {risk}.")
    if done.taken_back:
        yield Caution(taken_back(handle))
    yield from hidden(done)


def _item_text(item: WireItem) -> str:
    [(part, value)] = [it for it in asdict(item).items() if it[1] is not UNSET]
    return f"{part} {value.name if isinstance(value, Model) else mode_name(value)}"


def taken_back(handle: Handle) -> str:
    return f"{handle.definition} was taken back, and {handle.id} runs on it since it was named."


def hidden(done: LoopDone) -> Said:
    if done.hidden_by:
        by = f"the override {listed(done.hidden_by)}"
        yield Caution(f"Part of its own selection is hidden by {by}, until that ends.")


def adoption(done: LoopDone) -> Said:
    stopped = done.handle.status == "stopped"
    yield "Stopped: no turn is open." if stopped else "Adopted: no turn runs on an older version."
    yield from _lapsed(done.lapsed)


def smaller_window(before: Handle | None, after: Handle) -> str | None:
    """Returns both sizes, if the new model's context window is the smaller."""
    old, new = before.model if before else None, after.model
    if old and new and new.has_smaller_window_than(old):
        return f"{old.limits.window_tokens:,} → {new.limits.window_tokens:,} tokens"
    return None


def failures(verb: str, failed: Mapping[str, LoopsteerError]) -> Said:
    if failed:
        yield Caution(f"Could not {verb} {counted(len(failed), 'loop')}:")
        rows = [(Link("loop", loop), e.kind, e.message) for loop, e in sorted(failed.items())]
        yield Table((), rows)


def record_line(position: int, record: Record[Any]) -> str:
    words = [str(position), when(record.time), record.kind, record.subject]
    words += [f"v{record.version}", record.action, f"by {record.actor}"]
    if isinstance(record.data, Setting):
        words.append(setting_text(record.data))
    return "  ".join([*words, f"({record.reason})"] if record.reason else words)


def _lapsed(turns: Sequence[str]) -> Said:
    if turns:
        yield Caution([f"{LAPSED}: ", some(turns)])


def setting_text(setting: Setting | Handle) -> str:
    return f"mode {mode_name(setting.mode)}, model {model_text(setting)}, effort {setting.effort}"
