"""The commands that steer many loops at once."""

from collections.abc import Sequence
from time import monotonic
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client import ChangeError, LoopsteerError, NotAdopted, Steer
from ...client.adoption import awaiting
from ...events.errors import Problem
from ...events.override import LoopRefusal, OverrideReport
from ...events.replies import OverrideDone, OverridePage
from ...projections.history import Difference
from .. import arguments
from ..arguments import handover_of, mode_of, seconds_of, selector_of, wait_of
from ..invocation import FAILED, Invocation, StrictCommand, WrongUsage, as_command
from ..render import overrides as render
from ..render.output import counted, print_differences, print_json, progress, say

Name = Annotated[
    str, typer.Argument(help="The override's name, such as inc-4312.", show_default=False)
]
FailoverName = Annotated[
    str, typer.Argument(help="As `models` and `overrides` give it.", show_default=False)
]


async def override(
    cli: Invocation,
    name: Name,
    all: Annotated[bool, typer.Option("--all", help="Every running loop.")] = False,
    label: arguments.Selector = None,
    definition: arguments.OfDefinition = None,
    percent: arguments.Percent = None,
    when_model: Annotated[
        list[str] | None,
        typer.Option(metavar="ALIAS", help="Replace only this model. Can be repeated."),
    ] = None,
    when_provider: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Replace only this provider's models. Can be repeated."),
    ] = None,
    mode: Annotated[str | None, typer.Option(help="The mode to lay over them.")] = None,
    base_mode: arguments.BaseMode = False,
    model: Annotated[
        str | None, typer.Option(metavar="ALIAS", help="The model to lay over them.")
    ] = None,
    effort: Annotated[
        str | None, typer.Option(help="The effort, or the nearest supported.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="2h", help="Then it expires.")
    ] = None,
    interrupt: arguments.Interrupt = False,
    handover: arguments.Handover = False,
    wait: arguments.Wait = None,
    reason: arguments.Reason = None,
    dry_run: arguments.DryRun = False,
    force: arguments.Force = False,
    command_id: arguments.CommandId = None,
) -> None:
    """Lay a mode, model or effort over many loops, until it is reverted or expires.

    With nothing but --percent or --for, change only that in an active override.
    """
    mode = mode_of(mode, base_mode)
    selects, sets = all or label or definition, (mode, model, effort) != (None,) * 3
    amends = not (selects or sets) and (percent is not None or duration is not None)
    if not (selects or amends):
        raise WrongUsage("say which loops: -l key=value, --definition, or --all")
    if not (sets or amends):
        raise WrongUsage("give --mode, --model or --effort")
    seconds, selector = wait_of(wait), selector_of(label)
    expires_in = None if duration is None else seconds_of(duration)
    async with cli.connect() as steer:
        before = await _if_active(steer, name)
        done = await steer.override(
            name,
            all=all,
            selector=selector,
            definition=definition,
            percent=percent,
            mode=mode,
            model=model,
            effort=effort,
            when_model=when_model[0] if when_model and len(when_model) == 1 else when_model,
            when_provider=when_provider or None,
            expires_in=expires_in,
            interrupt=interrupt,
            handover=handover_of(handover, interrupt),
            reason=reason,
            dry_run=dry_run,
            force=force,
            command_id=command_id,
        )
        old, new = render.terms_text(before) if before else {}, render.terms_text(done.override)
        changes = [Difference(f, old.get(f), new[f]) for f in new if old.get(f) != new[f]]
        if not cli.json:
            render.print_verdict(done, dry_run, "set", "is unchanged")
            print_differences(changes)
        await _see_through(cli, steer, done, dry_run, seconds, changes)


async def revert(
    cli: Invocation,
    name: Name,
    wait: arguments.Wait = None,
    reason: arguments.Reason = None,
    dry_run: arguments.DryRun = False,
    command_id: arguments.CommandId = None,
) -> None:
    """End an override, leaving each loop as it would have been without it."""
    seconds = wait_of(wait)
    async with cli.connect() as steer:
        before = await _if_active(steer, name)
        done = await steer.revert(name, reason=reason, dry_run=dry_run, command_id=command_id)
        if not cli.json:
            render.print_verdict(done, dry_run, "reverted", "had already ended")
        await _see_through(
            cli, steer, done, dry_run, seconds, carried=before.applied if before else 0
        )


async def keep(
    cli: Invocation,
    name: FailoverName,
    duration: Annotated[str, typer.Option("--for", help="Then the return begins.")] = "8h",
    wait: arguments.Wait = None,
    reason: arguments.Reason = None,
    dry_run: arguments.DryRun = False,
    command_id: arguments.CommandId = None,
) -> None:
    """Keep the fleet on the fallback. A run takes its own model only if every fallback fails it."""
    seconds, expires_in = wait_of(wait), seconds_of(duration)
    async with cli.connect() as steer:
        done = await steer.keep_failover(
            name, expires_in=expires_in, reason=reason, dry_run=dry_run, command_id=command_id
        )
        if not cli.json:
            render.print_verdict(done, dry_run, "set", "is unchanged")
        await _see_through(cli, steer, done, dry_run, seconds)


async def end(
    cli: Invocation,
    name: FailoverName,
    duration: Annotated[str, typer.Option("--for", help="Until then it is not set again.")] = "15m",
    wait: arguments.Wait = None,
    reason: arguments.Reason = None,
    dry_run: arguments.DryRun = False,
    command_id: arguments.CommandId = None,
) -> None:
    """Send the fleet back to its own model now. Runs that it fails still fall back."""
    seconds, expires_in = wait_of(wait), seconds_of(duration)
    async with cli.connect() as steer:
        before = await _if_active(steer, name)
        done = await steer.end_failover(
            name, expires_in=expires_in, reason=reason, dry_run=dry_run, command_id=command_id
        )
        if not cli.json:
            render.print_verdict(done, dry_run, "reverted", "had already ended")
        await _see_through(
            cli, steer, done, dry_run, seconds, carried=before.applied if before else 0
        )


failover = typer.Typer(help="Overrule an automatic failover.", no_args_is_help=True)
for _action in keep, end:
    failover.command(_action.__name__, cls=StrictCommand)(as_command(_action))


async def overrides(cli: Invocation) -> None:
    """List the overrides, and how far each has come."""
    reports = []
    try:
        async with cli.connect() as steer:
            async for report in steer.overrides():
                reports.append(report)
    except ChangeError:
        if reports and not cli.json:
            render.print_overrides(reports)  # those that are not corrupt
        raise
    if cli.json:
        print_json({"ok": True, "overrides": reports})
    else:
        render.print_overrides(reports)


async def _if_active(steer: Steer, name: str) -> OverrideReport | None:
    try:
        report = (await steer.override_status(name)).override
    except ChangeError as refusal:
        if refusal.kind == "unknown_override":
            return None
        raise
    return report if report.active else None


def _why(report: OverrideReport, refusals: Sequence[LoopRefusal]) -> Problem:
    """Why the command fails, though the override stands."""
    if not refusals:
        return Problem(kind="check_failed", message="no running loop matches")
    first = refusals[0]
    return Problem(
        kind=first.kind, message=f"{counted(report.refused, 'loop')} refused: {first.message}"
    )


async def _see_through(
    cli: Invocation,
    steer: Steer,
    done: OverrideDone,
    dry_run: bool,
    wait: float | None,
    changes: Sequence[Difference] = (),
    carried: int = 0,  # by how many loops, before a revert
) -> None:
    report, refusals, in_turn = done.override, done.refusals, tuple[str, ...]()
    lapsed = done.lapsed
    if not dry_run:
        try:
            page = await _follow(steer, report.name, carried, wait)
            report, in_turn, lapsed = page.override, page.in_turn, page.lapsed
            refusals = (
                tuple([r async for r in steer.override_refusals(report.name)])
                if report.refused
                else ()
            )
        except LoopsteerError as error:
            raise NotAdopted(f"the service will go on by itself, but for now {error}", ()) from None
    failed = report.selects_nothing or (report.active and report.refused > 0)
    if cli.json:
        seen = {
            "override": report,
            "refusals": refusals,
            "in_turn": in_turn,
            "lapsed": lapsed,
            "changes": changes,
        }
        print_json(
            asdict(done) | seen | ({"ok": False, "error": _why(report, refusals)} if failed else {})
        )
    else:
        if dry_run:
            render.print_moves(done.moves)
        elif done.override.active and not report.active:
            say(f"It has since {'expired' if report.status == 'expired' else 'been reverted'}.")
        else:
            render.print_counts(report, carried, in_turn, lapsed)
        render.print_refusals(report, refusals, dry_run)
    if failed:
        raise typer.Exit(FAILED)
    if wait is not None and not dry_run and not report.settled:
        waiting = f"{counted(report.in_turn, 'loop')} still in a turn from before"
        raise NotAdopted(awaiting(report.awaited) if report.awaited else waiting, in_turn)


async def _follow(steer: Steer, name: str, carried: int, wait: float | None) -> OverridePage:
    """Until every loop has its record and, while `wait` lasts, until the old turns have ended."""
    give_up = monotonic() + (wait or 0)
    with progress("Moving loops") as advance:

        def done(report: OverrideReport) -> bool:
            moved = report.applied + report.refused if report.active else carried - report.applied
            advance(moved, report.matched if report.active else carried)
            return report.settled or (not report.sweeping and monotonic() >= give_up)

        page = await steer.await_override(name, done=done)
    assert page is not None
    return page
