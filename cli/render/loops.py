"""Puts Handles, and changes to them, into words."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ...client import Entry, Handle
from ...events.commands import Command
from ...events.errors import ChangeError, listed
from ...events.loop import Setting
from ...events.replies import LoopDone, LoopsPage, OpenTurns
from ...projections.history import differences, labels_text, model_text
from .output import (
    counted,
    print_differences,
    print_json,
    print_table,
    say,
    shown,
    table,
    warn,
    when,
)

LAPSED = "Lapsed (a silent client, or an ignored interrupt), and may still run as before"

_REMARKS = {
    ("start", False): ": it is running already, and `start` never changes that",
    ("interrupt", True): ": open turns interrupted",
    ("interrupt", False): ": no turn to interrupt",
}


def _running_text(count: int, pinned: Handle, wanted: Handle) -> str:
    turns = f"{counted(count, 'turn')} on version {pinned.version}"
    if pinned.version >= wanted.version:
        fell_back = f"on the fallback {model_text(pinned)}"
        return f"{turns}, {'as wanted' if pinned.runs_like(wanted) else fell_back}"
    return f"{turns}, not yet adopted: {_setting_text(pinned)}"


def _setting_text(setting: Setting | Handle) -> str:
    return f"mode {shown(setting.mode)}, model {model_text(setting)}, effort {setting.effort}"


def _details(handle: Handle) -> list[tuple[str, object]]:
    rows: list[tuple[str, object]] = [
        ("loop", handle.id),
        ("status", handle.status),
        ("version", handle.version),
        ("mode", f"{shown(handle.mode)}  (of {', '.join(map(shown, handle.modes))})"),
        ("model", model_text(handle)),
        ("effort", handle.effort),
        ("definition", handle.definition),
    ]
    if runtime := handle.runtime:
        entry = f"{handle.catalog}: {runtime.agent_harness}, {runtime.source}, {runtime.profile}"
        rows += [("catalog", entry), ("identity", runtime.identity_digest)]
    optional = (
        ("labels", labels_text(handle.labels)),
        ("overrides", " ".join(handle.overrides)),
        ("fallbacks", ", ".join(map(model_text, handle.fallbacks))),
    )
    rows += [row for row in optional if row[1]]
    return [*rows, ("updated", f"{when(handle.updated_at)} by {handle.updated_by}")]


def print_entry(as_json: bool, entry: Entry) -> None:
    place: dict[str, Any] = {"position": entry.position, "journal_id": entry.journal_id}
    try:
        record = entry.record
    except ChangeError as error:
        if as_json:
            print_json(place | {"corrupt": entry.stored})
        warn(f"{error} [{error.kind}]")
        return
    if as_json:
        print_json(place | {"record": json.loads(entry.stored)})
        return
    words = [str(entry.position), when(record.time), record.kind, record.subject]
    words += [f"v{record.version}", record.action, f"by {record.actor}"]
    if isinstance(record.data, Setting):
        words.append(_setting_text(record.data))
    say("  ".join([*words, f"({record.reason})"] if record.reason else words))


_COLUMNS = (
    "LOOP",
    "STATUS",
    "MODE",
    "MODEL",
    "EFFORT",
    "VERSION",
    "RUNNING",
    "DEFINITION",
    "OVERRIDES",
    "LABELS",
)


def print_listing(as_json: bool, listing: LoopsPage, *, redraw: bool) -> None:
    if as_json:
        print_json(replace(listing, ok=not listing.corrupt))
    else:
        if redraw and sys.stdout.isatty():
            from rich.console import Console

            Console().clear()
        resting = {*listing.resting}
        print_table(
            _COLUMNS,
            (_row(h, listing.open_turns.get(h.id), h.id in resting) for h in listing.handles),
        )
    for loop in listing.corrupt:
        warn(f"{loop.message} [{loop.kind}]")


def _row(handle: Handle, turns: OpenTurns | None, rests: bool) -> Sequence[object]:
    running = "idle" if turns is None else counted(turns.count, "turn")
    if turns and turns.oldest_version < handle.version:
        running += f", still on v{turns.oldest_version}"
    return (
        *(
            handle.id,
            "resting" if rests else handle.status,
            shown(handle.mode),
            handle.model_alias or model_text(handle),
        ),
        *(handle.effort, handle.version, running, handle.definition),
        *(" ".join(handle.overrides) or "-", labels_text(handle.labels) or "-"),
    )


def print_loop(
    handle: Handle, running: list[tuple[int, Handle]] | None, resting: bool, lapsed: Sequence[str]
) -> None:
    """`running` is how many open turns have pinned each Handle, if that was asked."""
    texts = [_running_text(count, pinned, handle) for count, pinned in running or ()]
    if running == []:
        texts.append("no open turn" + "; it rests until its next one" * resting)
    say(*table([*_details(handle), *(("running", text) for text in texts)]))
    if lapsed:
        say(f"{LAPSED}: {', '.join(lapsed)}")


def print_change(command: Command, done: LoopDone, before: Handle | None) -> None:
    handle, changes = done.handle, differences(before, done.handle)
    verb = "stays" if not done.changed else "would be" if command.dry_run else "is now"
    what = _REMARKS.get((command.verb, done.changed), "" if done.changed else ": nothing to change")
    if done.changed and not (what or changes or done.hidden_by):
        handover = getattr(command, "handover", False)
        what = ": its open runs are handed over" if handover else ": it follows its mode again"
    say(f"{handle.id} {verb} at version {handle.version}{what}{' (dry run)' * command.dry_run}")
    print_differences(changes)
    if sizes := smaller_window(before, handle):
        say(f"It has a smaller context window ({sizes}), which a long conversation may not fit.")
    if done.hidden_by:
        say(
            f"Part of its own selection is hidden by the override {listed(done.hidden_by)}, "
            "until that ends."
        )


def print_adoption(done: LoopDone) -> None:
    stopped = done.handle.status == "stopped"
    say("Stopped: no turn is open." if stopped else "Adopted: no turn runs on an older version.")
    if done.lapsed:
        say(f"{LAPSED}: {', '.join(done.lapsed)}")


def smaller_window(before: Handle | None, after: Handle) -> str | None:
    if (
        before
        and before.model
        and after.model
        and after.model.has_smaller_window_than(before.model)
    ):
        return (
            f"{before.model.limits.window_tokens:,} → {after.model.limits.window_tokens:,} tokens"
        )
    return None
