"""`apply` and `check`: definitions and catalogs, from files."""

from collections.abc import AsyncIterator, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ...client import ChangeError, OutcomeUnknown, Steer, Unavailable
from ...client.controller import Options
from ...events.rollout import DefinitionReport
from ...projections.revisions import catalog_changes, definition_changes
from ..arguments import Again, DryRun, Force, Percent, Reason, Selector, selector_of
from ..fleet_file import FleetFile, load
from ..invocation import FAILED, UNSURE, Invocation, WrongUsage
from ..render.output import counted, print_failures, print_json, say
from ..render.revisions import Applied, print_applied, rollout_text

Files = Annotated[
    list[Path],
    typer.Argument(
        help="TOML with models, definitions and catalogs, or folders of it.", show_default=False
    ),
]


async def check(cli: Invocation, files: Files) -> None:
    """Check files as `apply` would, with no server."""
    fleet = load(*files)
    if cli.json:
        print_json({"ok": True, "definitions": [*fleet.definitions], "catalogs": [*fleet.catalogs]})
    else:
        say(
            f"Sound: {counted(len(fleet.definitions), 'definition')} and "
            f"{counted(len(fleet.catalogs), 'catalog')}."
        )


async def apply(
    cli: Invocation,
    files: Files,
    dry_run: DryRun = False,
    exit_code: Annotated[
        bool,
        typer.Option(
            "--exit-code", help="With --dry-run, exit 1 if the service differs from the files."
        ),
    ] = False,
    percent: Percent = None,
    label: Selector = None,
    redefine: Annotated[
        bool, typer.Option("--redefine", help="Move every running loop to these revisions.")
    ] = False,
    again: Again = False,
    force: Force = False,
    reason: Reason = None,
) -> None:
    """Check whole files, then send what differs. It is safe to run again.

    With --percent or -l, only that share of the loops gets each new revision.
    """
    from .moving import Moves, loops_behind, move, rehearse, running_loops

    if exit_code and not dry_run:
        raise WrongUsage("--exit-code goes with --dry-run")
    if redefine and (label or percent not in (None, 100)):
        raise WrongUsage("--redefine moves every loop; leave it out for --percent or -l")
    share: dict[str, Any] = {
        "percent": percent,
        "selector": selector_of(label),
        "redefine": redefine
        or (exit_code and percent is None and not label),  # else a canary hides the drift
        "again": again,
        "force": force,
    }
    fleet, is_partial = load(*files), bool(label) or percent is not None
    async with cli.connect() as steer:
        known = {report.name: report async for report in steer.definitions()}
        handles, applied = (
            await running_loops(steer, redefine and not dry_run)
            if redefine or not is_partial
            else [],
            [],
        )
        if not dry_run:  # so that a refusal, as during a canary, comes before anything is sent
            async for _ in send(steer, fleet, reason, True, **share):
                pass
        taken_back = [name for name, report in known.items() if _is_taken_back(report)]
        compared = taken_back if exit_code else []
        async for item in send(steer, fleet, reason, dry_run, compared, **share):
            applied.append(item)
            if not cli.json:
                print_applied(item, dry_run)
        # One that stays as it is keeps its canary or its rollback.
        held = [
            a.name
            for a in applied
            if a.kind == "definition" and not a.changed and _is_held(known.get(a.name))
        ]
        latest: dict[tuple[str, str], int] = {
            (a.kind, a.name): a.revision
            for a in applied
            if a.kind == "catalog" or a.name not in held
        }
        behind, moves = loops_behind(handles, latest), Moves([], {})
        if redefine and behind and dry_run:
            new = [(a.kind, a.name) for a in applied if a.changed]
            moves = await rehearse(steer, behind, fleet, new, force)
        elif redefine and behind:
            due = {item.loop for item in behind if item.revision}
            stale = {handle.definition.name for handle in handles if handle.id in due}
            for item in applied:
                if item.kind == "definition" and not item.changed and item.name in stale:
                    await steer.rollout(
                        item.name, item.revision, redefine=True, reason=reason, force=force
                    )
            moves = await move(steer, behind, latest, reason, force)
        rolled = [
            a.name
            for a in applied
            if a.kind == "definition" and a.changed and is_partial and not dry_run
        ]
        pages = [await steer.await_rollout(name) for name in rolled]
        for name in rolled if not redefine else ():
            moves.failed.update(
                {r.loop: ChangeError.of(r) async for r in steer.rollout_refusals(name)}
            )
    rollouts = [*(page.definition for page in pages if page), *(known[name] for name in held)]
    missing = sorted(known.keys() - fleet.definitions.keys()) if exit_code else []
    drift = exit_code and bool(missing or any(_drifts(item, known) for item in applied))
    if cli.json:
        failed = [{"loop": loop, **asdict(error.problem)} for loop, error in moves.failed.items()]
        print_json(
            {
                "ok": not (failed or drift),
                "applied": applied,
                "behind": [item.loop for item in behind],
                "moved": moves.moved,
                "not_moved": failed,
                "rollouts": rollouts,
                "missing": missing,
            }
        )
    else:
        say(*(f"{report.name}: {rollout_text(report)}" for report in rollouts))
        for name in sorted({*held} & {*taken_back}):
            say(
                f"{name}: revision {known[name].latest} was taken back, and the files still have "
                "it. Undo it there, or ship it with --again."
            )
        if is_partial:
            _print_shares(applied, dry_run, percent, selector_of(label))
        say(*(f"definition {name} is in the journal, but in none of the files" for name in missing))
        if redefine:
            say(f"{'Would move' if dry_run else 'Moved'} {counted(len(moves.moved), 'loop')}.")
        elif behind:
            say(
                f"Left {counted(len(behind), 'running loop')} on older revisions; "
                "--redefine moves them."
            )
        print_failures("move", moves.failed)
    if moves.failed or drift:
        unsure = any(isinstance(e, Unavailable | OutcomeUnknown) for e in moves.failed.values())
        raise typer.Exit(UNSURE if unsure else FAILED)


def _print_shares(
    applied: list[Applied], dry_run: bool, percent: float | None, selector: str | None
) -> None:
    definitions = [item for item in applied if item.kind == "definition"]
    if not any(item.changed for item in definitions):
        say(
            "The share is only for a new revision, and there is none; "
            "`loopsteer rollout` changes one."
        )
    elif dry_run:
        say(
            f"Each new revision would go to {100 if percent is None else percent:g}% of "
            f"{selector or 'all'}."
        )


def _is_held(report: DefinitionReport | None) -> bool:
    return bool(
        report and report.rollout and (report.rollout.canary or report.default < report.latest)
    )


def _is_taken_back(report: DefinitionReport) -> bool:
    """Whether its latest revision is given to no loop, though it once was."""
    return report.revisions[-1].taken_back


def _drifts(item: Applied, known: Mapping[str, DefinitionReport]) -> bool:
    """Whether new loops get anything but the file, except outside a canary of the file."""
    if item.kind == "catalog" or (report := known.get(item.name)) is None:
        return item.changed
    rollout = report.rollout
    if rollout and rollout.canary and rollout.percent:
        return item.changed or rollout.revision != report.latest
    return bool(item.changes) if _is_taken_back(report) else item.changed


async def send(
    steer: Steer,
    fleet: FleetFile,
    reason: str | None,
    dry_run: bool,
    compared: Collection[str] = (),
    **share: Any,
) -> AsyncIterator[Applied]:
    """The definitions in `compared` get a diff even if they are unchanged."""
    options: Options = {"reason": reason, "dry_run": dry_run}
    for name, (definition, bound) in fleet.definitions.items():
        done = await steer.define(definition, **options, **share)
        changes = []
        if done.base and (done.changed or name in compared):
            before = (await steer.definition(name, done.base)).definition
            changes = definition_changes(before, bound)
        yield Applied("definition", name, done.revision, done.changed, changes, done.base)
    for name, catalog in fleet.catalogs.items():
        sent = await steer.publish_catalog(name, entries := catalog.entries, **options)
        is_next = sent.changed and sent.revision > 1
        earlier = (await steer.catalog(name, sent.revision - 1)).entries if is_next else entries
        yield Applied(
            "catalog", name, sent.revision, sent.changed, catalog_changes(earlier, entries)
        )
