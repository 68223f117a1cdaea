"""`apply` and `check`: definitions and catalogs, from files."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from ...client import ChangeError, Handle, Steer
from ...client.controller import Options
from ...domain.drift import (
    Applied,
    Behind,
    Document,
    drifts,
    is_held,
    is_taken_back,
    loops_behind,
    outdated_in_use,
)
from ...domain.guard import first_step
from ...events.catalog import CatalogPublished
from ...events.commands import Redefine
from ...events.definition import Defined
from ...events.errors import LoopsteerError, counted, listed
from ...events.proposal import ProposalReport
from ...events.queries import ListLoops
from ...events.replies import CatalogDone, DefinitionDone, LoopsPage, SpendLimitDone, TeamsDone
from ...wording import revisions as wording
from ...wording import teams as team_wording
from ...wording.layout import Caution
from ...wording.loops import failures
from ...wording.spend_limits import verdict
from ..arguments import DryRun, Emergency, Propose, Reason, Share
from ..fleet_file import FleetFile, load
from ..invocation import Invocation, WrongUsage, exit_for, problems_of
from .applying_limits import Surroundings, likely_typos, limit_warnings, surroundings
from .sending import revision_applied, send

Files = Annotated[list[Path], "TOML with models, definitions and catalogs, or folders of it."]


async def check(cli: Invocation, files: Files) -> None:
    """Check files as `apply` would, with no server."""
    fleet = load(*files)
    found = [counted(len(fleet.definitions), "definition"), counted(len(fleet.catalogs), "catalog")]
    names = {"definitions": [*fleet.definitions], "catalogs": [*fleet.catalogs]}
    found += (counted(len(fleet.spend_limits), "spend limit"),) * bool(fleet.spend_limits)
    found += (counted(len(fleet.teams), "team"),) * bool(fleet.teams)
    names |= {
        "spend_limits": [*fleet.spend_limits],
        "teams": [*fleet.teams],
        "warnings": limit_warnings(fleet, Surroundings()),
    }
    valid = f"The files are valid. They hold {listed(found)}."
    cli.answer(names, valid, *map(Caution, names["warnings"]))


async def apply(
    cli: Invocation,
    share: Share,
    files: Files,
    dry_run: DryRun = False,
    exit_code: Annotated[
        bool, "With --dry-run, exit 1 if the service differs from the files."
    ] = False,
    redefine: Annotated[bool, "Move every running loop to these revisions."] = False,
    reason: Reason = None,
    propose: Propose = False,
    emergency: Emergency = False,
) -> None:
    """Check whole files, then send what differs. It is safe to run again.

    With --percent or -l, only that share of the loops gets each new revision. Without them,
    one whose guard has steps starts at the first.
    """
    if exit_code and not dry_run:
        raise WrongUsage("--exit-code goes with --dry-run")
    if redefine and (share.label or share.percent not in (None, 100)):
        raise WrongUsage("--redefine moves every loop; leave it out for --percent or -l")
    is_partial, force = bool(share.label) or share.percent is not None, share.force
    # --exit-code asks about all loops, or a running canary would hide the drift.
    whom = share.options(redefine or (exit_code and not is_partial))
    options = Options(reason=reason, dry_run=dry_run, propose=propose, emergency=emergency)
    fleet = load(*files)
    documents = [("definition", name) for name in fleet.definitions]
    documents += [("catalog", name) for name in fleet.catalogs]
    applied, failed = list[Applied](), dict[str, LoopsteerError]()
    limits, proposals, teams = list[SpendLimitDone](), list[ProposalReport](), None
    async with cli.connect() as steer:
        known = {report.name: report async for report in steer.definitions()}
        # --redefine moves loops as the files are sent, so it lists them first.
        handles = await _running_loops(steer, documents if redefine else (), not dry_run)
        around = await surroundings(steer, fleet, {*known})
        warnings = [it async for it in likely_typos(steer, fleet, known)]
        warnings += limit_warnings(fleet, around)
        cli.say(*map(Caution, warnings))
        taken_back = [name for name, report in known.items() if is_taken_back(report)]
        compared = taken_back if exit_code else []
        async for name, done in send(steer, fleet, options, whom):
            if done.proposal:
                proposals.append(done.proposal)
                cli.say(*team_wording.proposal(done.proposal))
            elif isinstance(done, DefinitionDone | CatalogDone):
                applied.append(item := await revision_applied(steer, name, done, fleet, compared))
                cli.say(*wording.applied(item, dry_run))
            elif isinstance(done, SpendLimitDone):
                limits.append(done)
                cli.say(*verdict(done, dry_run))
            elif isinstance(done, TeamsDone):
                cli.say(*team_wording.teams_set(teams := done, dry_run))
            if done.needs_approval:
                cli.say(team_wording.would_need_approval(done.needs_approval))
        definitions = [item for item in applied if item.kind == "definition"]
        new = [item.name for item in definitions if item.changed]
        unchanged = [item for item in definitions if not item.changed]
        # An unchanged definition keeps its canary or its rollback.
        held = [item for item in unchanged if is_held(known.get(item.name))]
        # The guard, and not this command, takes a revision with steps to the other loops.
        steps = {name: first_step(bound) for name, (_, bound) in fleet.definitions.items()}
        later = [item for item in definitions if item.changed and item.revision > 1]
        stepped = [item for item in later if steps[item.name] and not is_partial]
        latest: dict[Document, int] = {
            (a.kind, a.name): a.revision for a in applied if a not in (*held, *stepped)
        }
        if not (redefine or is_partial):
            handles = await _running_loops(steer, outdated_in_use(latest, known), False)
        behind = loops_behind(handles, latest)
        if redefine and behind and dry_run:
            failed = await _dry_move(steer, behind, fleet, applied, force)
        elif redefine and behind:
            options["force"] = force
            stale = {handle.definition.name for handle in handles if behind.get(handle.id)}
            for item in (each for each in unchanged if each.name in stale):
                step = await steer.rollout(item.name, item.revision, redefine=True, **options)
                if step.proposal:
                    proposals.append(step.proposal)
                    cli.say(*team_wording.proposal(step.proposal))
            failed = {} if propose else await _move(steer, latest, options)
        if propose and not dry_run:
            first = {"proposal": proposals[0]} if proposals else {}
            cli.answer(
                first | {"proposals": proposals}, f"Made {counted(len(proposals), 'proposal')}."
            )
            return
        rolled = [] if dry_run else new if is_partial else [item.name for item in stepped]
        pages = [await steer.await_rollout(name) for name in rolled]
        for name in () if redefine and is_partial else rolled:
            failed |= {r.loop: ChangeError.of(r) async for r in steer.rollout_refusals(name)}
    rollouts = [*(page.definition for page in pages if page), *(known[a.name] for a in held)]
    moved = [loop for loop in behind if redefine and loop not in failed]
    missing = sorted(known.keys() - fleet.definitions.keys()) if exit_code else []
    drift = exit_code and bool(missing or any(drifts(a, known.get(a.name)) for a in applied))
    missing_limits = [*around.limits] if exit_code else []
    differs = any(done and done.changed for done in (*limits, teams))
    drift = drift or (exit_code and bool(missing_limits or differs))
    fields = {
        "ok": not (failed or drift),
        "applied": applied,
        "behind": [*behind],
        "moved": moved,
        "spend_limits": limits,
        "missing_spend_limits": missing_limits,
        "teams": teams,
        "warnings": warnings,
    }
    fields |= {"not_moved": problems_of(failed), "rollouts": rollouts, "missing": missing}
    cli.answer(fields, *wording.rollouts_after_apply(rollouts))
    if is_partial and not new:
        cli.say("No revision is new, so no share was set; `loopsteer rollout` changes a share.")
    elif is_partial and dry_run:
        percent = 100 if share.percent is None else share.percent
        cli.say(f"Each new revision would go to {percent:g}% of {whom['selector'] or 'all'}.")
    for name in (item.name for item in stepped):
        starts = f"{'would start' if dry_run else 'starts'} at {steps[name]:g}%"
        cli.say(f"{name} {starts}, and its guard widens it; `loopsteer rollout {name}` shows how.")
    cli.say(*(f"definition {name} is in the journal, but in none of the files" for name in missing))
    cli.say(*(f"spend limit {name} is set, but in none of the files" for name in missing_limits))
    if redefine and (moved or not stepped):
        cli.say(f"{'Would move' if dry_run else 'Moved'} {counted(len(moved), 'loop')}.")
    elif behind:
        left = counted(len(behind), "running loop")
        cli.say(f"Left {left} on older revisions; --redefine moves them.")
    cli.say(*failures("move", failed))
    if failed or drift:
        raise exit_for(failed)


async def _running_loops(
    steer: Steer, documents: Collection[Document], resting_too: bool
) -> list[Handle]:
    """At least the loops of these. Listing a resting loop updates it, which writes records."""
    if not documents:
        return []
    (kind, name), *others = documents
    only = name if kind == "definition" and not others else None
    query = ListLoops(status="all" if resting_too else "running", definition=only)
    pages = steer.pages(query, LoopsPage)
    return [handle async for page in pages for handle in page.handles if handle.status == "running"]


async def _move(
    steer: Steer, latest: Mapping[Document, int], options: Options
) -> dict[str, LoopsteerError]:
    """Waits for the rollouts, and redefines each loop that they left. Returns those that fail."""
    for kind, name in latest:
        if kind == "definition":
            await steer.await_rollout(name)
    left = loops_behind(await _running_loops(steer, latest, True), latest)
    redefine = partial(Redefine, **options)
    return await steer.command_each(
        {loop: redefine(catalog_only=due is None) for loop, due in left.items()}
    )


async def _dry_move(
    steer: Steer, behind: Behind, files: FleetFile, applied: Iterable[Applied], force: bool
) -> dict[str, LoopsteerError]:
    """Returns the loops that would fail. The service lacks the new revisions, so this runs here."""
    from ...domain.rehearsal import rehearse

    wanted, records = {f"loop.{loop}" for loop in behind}, []
    async for entry in steer.journal():
        if entry.aggregate in wanted or not entry.aggregate.startswith("loop."):
            with suppress(ChangeError):  # a corrupt record stops its own aggregate, and no other
                records.append(entry.record)

    def event(item: Applied) -> Defined | CatalogPublished:
        if item.kind == "catalog":
            return files.catalogs[item.name].published
        return Defined(definition=files.definitions[item.name][1])

    new = [(item.name, event(item)) for item in applied if item.changed]
    return rehearse(records, new, behind, force)
