"""The commands that change one loop. Each prints every field that changed, from and to."""

from contextlib import suppress
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client.controller import check_interrupt
from ...events.catalog import RuntimeChoice
from ...events.commands import Change, Command, Interrupt, Label, Restart, Start, Stop, WireItem
from ...events.errors import LoopsteerError, counted, quoted
from ...events.parsing import convert
from ...events.replies import LoopDone
from ...projections.history import differences
from ...wording import loops as wording
from ...wording.differences import mode_change
from .. import arguments
from ..arguments import labels_of, selector_of, wait_of
from ..invocation import Invocation, Key, WrongUsage, exit_for, problems_of


async def start(
    cli: Invocation,
    sending: arguments.Sending,
    loop: arguments.Loop,
    definition: Annotated[str, typer.Option(help="What it runs on.", show_default=False)],
    key: Key = None,
    label: arguments.Labels = None,
    revision: Annotated[
        int | None, typer.Option(min=1, help="Default: what its rollout gives, else the latest.")
    ] = None,
    mode: Annotated[str | None, "Default: the initial mode."] = None,
    base_mode: arguments.BaseMode = False,
    restart: Annotated[bool, "Begin a stopped loop afresh."] = False,
    catalog: arguments.Catalog = None,
    harness: arguments.Harness = None,
    source: arguments.Source = None,
    model: arguments.Alias = None,
    effort: arguments.Effort = None,
) -> None:
    """Start a loop. One that already runs on this definition is left as it is."""
    runtime = None
    if catalog is not None:
        runtime = RuntimeChoice(
            catalog=catalog, harness=harness, source=source, alias=model, effort=effort
        )
    elif (harness, source, model, effort) != (None,) * 4:
        raise WrongUsage(
            "--harness, --source, --model and --effort need --catalog; or use `set` afterwards"
        )
    command = (Restart if restart else Start)(
        definition=definition,
        revision=revision,
        labels=labels_of(label),
        mode="" if base_mode else mode,
        runtime=runtime,
        keyed=key is not None,
        **vars(sending),
    )
    await _carry_out(cli, loop, command)


async def set_(
    cli: Invocation,
    sending: arguments.Sending,
    loop: arguments.Loop,
    mode: Annotated[str | None, "Takes the mode's model and effort too."] = None,
    base_mode: arguments.BaseMode = False,
    model: Annotated[str | None, typer.Option(metavar="ALIAS", help="Keeps the effort.")] = None,
    effort: Annotated[str | None, "none, minimal, low, medium, high, xhigh or max."] = None,
    if_version: arguments.IfVersion = None,
    wait: arguments.Wait = None,
    interrupt: arguments.Interrupt = False,
    handover: arguments.Handover = False,
) -> None:
    """Change a loop's mode, model and effort: all that you give, or none of it."""
    given = {"mode": "" if base_mode else mode, "model": model, "effort": effort}
    changes = [
        convert({part: value}, WireItem) for part, value in given.items() if value is not None
    ]
    if not changes:
        raise WrongUsage("give --mode, --base-mode, --model or --effort")
    command = Change(changes=changes, handover=handover, if_version=if_version, **vars(sending))
    await _carry_out(cli, loop, command, wait, interrupt)


async def interrupt(
    cli: Invocation,
    sending: arguments.Sending,
    loop: arguments.Loop,
    wait: arguments.Wait = None,
) -> None:
    """Cancel a loop's open turns, and leave its setting alone."""
    await _carry_out(cli, loop, Interrupt(**vars(sending)), wait)


async def label(
    cli: Invocation,
    sending: arguments.Sending,
    loop: arguments.Loop,
    labels: Annotated[list[str], "key=value sets one, and key- removes one."],
    if_version: arguments.IfVersion = None,
    force: arguments.Force = False,
) -> None:
    """Set or remove labels. Overrides and rollouts then select the loop by its new labels."""
    removed = {word[:-1] for word in labels if word.endswith("-") and "=" not in word}
    given = labels_of([word for word in labels if "=" in word or not word.endswith("-")])
    if both := removed & given.keys():
        raise WrongUsage(f"the label {quoted(both.pop())} is both set and removed")
    command = Label(
        labels={**given, **dict.fromkeys(removed)},
        if_version=if_version,
        force=force,
        **vars(sending),
    )
    await _carry_out(cli, loop, command)


async def stop(
    cli: Invocation,
    sending: arguments.Sending,
    loop: Annotated[str | None, typer.Argument(help="The loop's id.", show_default=False)] = None,
    label: arguments.Selector = None,
    if_version: arguments.IfVersion = None,
    wait: arguments.Wait = None,
) -> None:
    """Refuse new turns, and stop the loop once its open ones have ended."""
    if (loop is None) == (not label):
        raise WrongUsage("give a loop's id, its --key, or a selector with -l")
    if loop is None:
        if if_version is not None or sending.command_id or wait:
            raise WrongUsage("--if-version, --command-id and --wait are for one loop")
        await _stop_all(cli, selector_of(label) or "", sending)
    else:
        await _carry_out(cli, loop, Stop(if_version=if_version, **vars(sending)), wait)


async def _stop_all(cli: Invocation, selector: str, sending: arguments.Sending) -> None:
    async with cli.connect() as steer:
        stopped, failed = await steer.stop_loops(selector, **vars(sending))
    did = "Would stop" if sending.dry_run else "Proposed to stop" if sending.propose else "Stopped"
    listed = "proposed" if sending.propose else "stopped"
    cli.answer(
        {"ok": not failed, listed: stopped, "not_stopped": problems_of(failed)},
        f"{did} {counted(len(stopped), 'loop')}.",
        *(f"  {loop}" for loop in stopped),
        *wording.failures("stop", failed),
    )
    if failed:
        raise exit_for(failed)


async def _carry_out(
    cli: Invocation, loop: str, command: Command, wait: str | None = None, interrupt: bool = False
) -> None:
    """Sends a command and says what it did. Then interrupts or waits for open turns, if asked."""
    seconds = None if command.dry_run else wait_of(wait)
    check_interrupt(command, interrupt)
    async with cli.connect() as steer:
        controller = None if isinstance(command, Start) else await steer.controller(loop)
        before = controller.current if controller else None
        done = await steer.command(loop, command, LoopDone)
        cli.exit_if_proposed(done)
        if not done.changed:
            before = done.handle
        elif not isinstance(command, Stop):  # a stop can make two records
            with suppress(LoopsteerError):  # a first start has no earlier version
                before = await steer.handle(loop, at_version=done.handle.version - 1)
        cli.say(*wording.change(command, done, before))
        on, mode = done.handle.definition, done.handle.mode
        if command.dry_run and before and before.definition == on and before.mode != mode:
            definition = (await steer.definition(on.name, on.revision)).definition
            cli.say(*mode_change(definition, before.mode, mode))
        adopted, changes = None if seconds is None else False, differences(before, done.handle)
        try:
            if controller and command.takes_effect:
                done = await controller.interrupt_and_wait(
                    done, seconds, interrupt, command.reason, command.emergency
                )
                adopted = None if seconds is None else True
        finally:
            smaller = wording.smaller_window(before, done.handle) is not None
            seen = {"changes": changes, "adopted": adopted, "smaller_window": smaller}
            cli.answer(asdict(done) | seen)
    if adopted:
        cli.say(*wording.adoption(done))
