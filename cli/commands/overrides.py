"""The commands that steer many loops at once."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import Annotated

import typer
from msgspec.structs import asdict, replace

from ...client import ChangeError, LoopsteerError, NotAdopted, Steer
from ...client.inspecting import active_override
from ...events.errors import Problem, counted
from ...events.override import LoopRefusal, OverrideReport
from ...events.replies import OverrideDone, OverridePage
from ...wording import overrides as wording
from ...wording.values import awaiting
from .. import arguments
from ..arguments import seconds_of, selector_of, wait_of
from ..as_command import StrictCommand, as_command
from ..invocation import Invocation, WrongUsage
from ..terminal import progress

Name = Annotated[str, "The override's name, such as inc-4312."]
FailoverName = Annotated[str, "The failover's name, from `models`."]


async def override(
    cli: Invocation,
    sending: arguments.Sending,
    name: Name,
    all: Annotated[bool, "Every running loop."] = False,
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
    mode: Annotated[str | None, "The mode to lay over them."] = None,
    base_mode: arguments.BaseMode = False,
    model: Annotated[
        str | None, typer.Option(metavar="ALIAS", help="The model to lay over them.")
    ] = None,
    effort: Annotated[str | None, "The effort, or the nearest supported."] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="2h", help="Then it expires.")
    ] = None,
    interrupt: arguments.Interrupt = False,
    handover: arguments.Handover = False,
    wait: arguments.Wait = None,
    force: arguments.Force = False,
) -> None:
    """Lay a mode, model or effort over many loops, until it is reverted or expires.

    With nothing but --percent or --for, change only that in an active override.
    """
    mode = "" if base_mode else mode
    selects, sets = all or label or definition, (mode, model, effort) != (None,) * 3
    amends = not (selects or sets) and (percent is not None or duration is not None)
    if not (selects or amends):
        raise WrongUsage("say which loops: -l key=value, --definition, or --all")
    if not (sets or amends):
        raise WrongUsage("give --mode, --model or --effort")
    expires_in = None if duration is None else seconds_of(duration)
    send = partial(
        Steer.override,
        all=all,
        selector=selector_of(label),
        definition=definition,
        percent=percent,
        mode=mode,
        model=model,
        effort=effort,
        when_model=when_model[0] if when_model and len(when_model) == 1 else when_model,
        when_provider=when_provider or None,
        expires_in=expires_in,
        interrupt=interrupt,
        handover=handover,
        force=force,
    )
    await _carry_out(cli, send, name, wait, sending)


async def revert(
    cli: Invocation,
    sending: arguments.Sending,
    name: Name,
    wait: arguments.Wait = None,
) -> None:
    """End an override, leaving each loop as it would have been without it."""
    await _carry_out(cli, Steer.revert, name, wait, sending, ends=True)


async def keep(
    cli: Invocation,
    sending: arguments.Sending,
    name: FailoverName,
    duration: Annotated[str, typer.Option("--for", help="Then the return begins.")] = "8h",
    wait: arguments.Wait = None,
) -> None:
    """Keep the loops on the fallback for a while, with no trial of the model that failed."""
    send = partial(Steer.keep_failover, expires_in=seconds_of(duration))
    await _carry_out(cli, send, name, wait, sending)


async def end(
    cli: Invocation,
    sending: arguments.Sending,
    name: FailoverName,
    duration: Annotated[str, typer.Option("--for", help="No new failover for this long.")] = "15m",
    wait: arguments.Wait = None,
) -> None:
    """Send the loops back to their own model now. A run that fails there still falls back."""
    send = partial(Steer.end_failover, expires_in=seconds_of(duration))
    await _carry_out(cli, send, name, wait, sending, ends=True)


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
        if reports:
            cli.say(*wording.listing(reports))  # those that are not corrupt
        raise
    cli.answer({"overrides": reports}, *wording.listing(reports))


def _partial_failure(report: OverrideReport, refusals: Sequence[LoopRefusal]) -> Problem:
    """Returns the error of a command whose override was recorded, but missed some or all loops."""
    if not refusals:
        return Problem(kind="check_failed", message="no running loop matches")
    first = refusals[0]
    return Problem(
        kind=first.kind, message=f"{counted(report.refused, 'loop')} refused: {first.message}"
    )


async def _carry_out(
    cli: Invocation,
    send: Callable[..., Awaitable[OverrideDone]],
    name: str,
    wait: str | None,
    sending: arguments.Sending,
    ends: bool = False,
) -> None:
    """Sends a command about an override, says what it did, and waits for the loops to follow."""
    seconds, dry_run = wait_of(wait), sending.dry_run
    async with cli.connect() as steer:
        before = await active_override(steer, name)
        done = await send(steer, name, **vars(sending))
        cli.exit_if_proposed(done)
        cli.say(*wording.verdict(done, before, ends, dry_run))
        changes = [] if ends else wording.changed_terms(before, done.override)
        carried = before.applied if before and ends else 0
        if dry_run:
            cli.say(*wording.preview(done))
            in_turn = tuple[str, ...]()
        else:
            page = await _follow(steer, name, carried, seconds)
            cli.say(*wording.progress(page, carried, was_active=done.override.active))
            done = replace(done, override=page.override, refusals=page.refusals, lapsed=page.lapsed)
            in_turn = page.in_turn
    report, fields = done.override, asdict(done) | {"changes": changes, "in_turn": in_turn}
    if report.selects_nothing or (report.active and report.refused):
        cli.conclude(fields | {"ok": False, "error": _partial_failure(report, done.refusals)})
    cli.answer(fields)
    if seconds is not None and not dry_run and not report.settled:
        waiting = f"{counted(report.in_turn, 'loop')} still in a turn from before"
        raise NotAdopted(awaiting(report.awaited) if report.awaited else waiting, in_turn)


async def _follow(steer: Steer, name: str, carried: int, wait: float | None) -> OverridePage:
    """Waits until every loop has its record, and up to `wait` seconds for older turns to end."""
    give_up = monotonic() + (wait or 0)
    with progress("Moving loops") as advance:

        def done(report: OverrideReport) -> bool:
            moved = report.applied + report.refused if report.active else carried - report.applied
            advance(moved, report.matched if report.active else carried)
            return report.settled or (not report.sweeping and monotonic() >= give_up)

        try:
            page = await steer.await_override(name, done=done)
            assert page is not None
            refusals = [refusal async for refusal in steer.override_refusals(name)]
        except LoopsteerError as error:
            raise NotAdopted(f"the service will go on by itself, but for now {error}") from None
    return replace(page, refusals=tuple(refusals))
