"""The commands that change one loop. Each prints every field that changed, from and to."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from msgspec.structs import asdict

from ..client import ChangeEffort, ChangeMode, ChangeModel, Controller, Handle, Steer
from ..events.catalog import RuntimeChoice
from ..events.commands import ChangeItem, Restart, Start
from ..events.errors import LoopsteerError, listed
from ..events.replies import LoopDone
from ..projections.history import differences
from .arguments import (
    BaseMode,
    CommandId,
    DryRun,
    IfVersion,
    Labels,
    Loop,
    Reason,
    Wait,
    labels_of,
    mode_of,
    wait_of,
)
from .invocation import Invocation, wrong_usage
from .output import print_differences, print_json, say


def _from_catalog(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="From a catalog")


async def start(
    cli: Invocation,
    loop: Loop,
    definition: Annotated[str, typer.Option(help="What it runs on.", show_default=False)],
    label: Labels = None,
    revision: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    mode: Annotated[str | None, typer.Option(help="Default: the initial mode.")] = None,
    base_mode: BaseMode = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Begin a stopped loop afresh.")
    ] = False,
    catalog: Annotated[str | None, _from_catalog(help="Take the model from this catalog.")] = None,
    harness: Annotated[
        str | None, _from_catalog(help="Default: the agent's default entry's.")
    ] = None,
    source: Annotated[str | None, _from_catalog(help="gateway or native.")] = None,
    model: Annotated[
        str | None, _from_catalog("--model", "--alias", help="An alias of the entry.")
    ] = None,
    effort: Annotated[str | None, _from_catalog(help="Default: the model's default.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    command_id: CommandId = None,
) -> None:
    """Start a loop. One that already runs on this definition is left as it is."""
    runtime = None
    if catalog is not None:
        runtime = RuntimeChoice(
            catalog=catalog, harness=harness, source=source, alias=model, effort=effort
        )
    elif (harness, source, model, effort) != (None,) * 4:
        raise wrong_usage(
            "--harness, --source, --model and --effort need --catalog; or use `set` afterwards"
        )
    command = (Restart if restart else Start)(
        definition=definition,
        revision=revision,
        labels=labels_of(label),
        mode=mode_of(mode, base_mode),
        runtime=runtime,
        reason=reason,
        dry_run=dry_run,
        command_id=command_id,
    )
    async with cli.connect() as steer:
        done = await steer.command(loop, command, LoopDone)
        what = None if done.changed else "it is running already, and `start` never changes that"
        await _Report(cli, dry_run).of(done, await _before(steer, done), what)


async def set_(
    cli: Invocation,
    loop: Loop,
    mode: Annotated[str | None, typer.Option(help="Takes the mode's model and effort too.")] = None,
    base_mode: BaseMode = False,
    model: Annotated[str | None, typer.Option(metavar="ALIAS", help="Keeps the effort.")] = None,
    effort: Annotated[
        str | None, typer.Option(help="none, minimal, low, medium, high, xhigh or max.")
    ] = None,
    reason: Reason = None,
    if_version: IfVersion = None,
    dry_run: DryRun = False,
    wait: Wait = None,
    interrupt: Annotated[
        bool, typer.Option("--interrupt", help="Cancel the turns on the old setting.")
    ] = False,
    command_id: CommandId = None,
) -> None:
    """Change a loop's mode, model and effort: all that you give, or none of it."""
    given = ((ChangeMode, mode_of(mode, base_mode)), (ChangeModel, model), (ChangeEffort, effort))
    batch: list[ChangeItem] = [item(value) for item, value in given if value is not None]
    if not batch:
        raise wrong_usage("give --mode, --base-mode, --model or --effort")
    seconds = wait_of(wait)
    async with cli.connect() as steer:
        controller = await steer.controller(loop)
        done = await controller.change(
            *batch, reason=reason, if_version=if_version, dry_run=dry_run, command_id=command_id
        )
        report = _Report(cli, dry_run, controller, seconds, interrupt, reason)
        before = await _before(steer, done)
        same = done.changed and before and before.runs_like(done.handle) and not done.hidden_by
        await report.of(
            done, before, "it follows its mode again" if same and not (model or effort) else None
        )


async def interrupt(
    cli: Invocation,
    loop: Loop,
    reason: Reason = None,
    dry_run: DryRun = False,
    wait: Wait = None,
    command_id: CommandId = None,
) -> None:
    """Cancel a loop's open turns, and leave its setting alone."""
    seconds = wait_of(wait)
    async with cli.connect() as steer:
        controller = await steer.controller(loop)
        done = await controller.interrupt(reason=reason, dry_run=dry_run, command_id=command_id)
        report = _Report(cli, dry_run, controller, seconds)
        await report.of(
            done, done.handle, "open turns interrupted" if done.changed else "no turn to interrupt"
        )


async def stop(
    cli: Invocation,
    loop: Loop,
    reason: Reason = None,
    if_version: IfVersion = None,
    dry_run: DryRun = False,
    wait: Wait = None,
    command_id: CommandId = None,
) -> None:
    """Refuse new turns, and stop the loop once its open ones have ended."""
    seconds = wait_of(wait)
    async with cli.connect() as steer:
        controller = await steer.controller(loop)
        before = controller.current
        done = await controller.stop(
            reason=reason, if_version=if_version, dry_run=dry_run, command_id=command_id
        )
        await _Report(cli, dry_run, controller, seconds).of(done, before)


async def _before(steer: Steer, done: LoopDone) -> Handle | None:
    if not done.changed:
        return done.handle
    # A first start has none; and the command stands, whatever happens here.
    with suppress(LoopsteerError):
        return await steer.handle(done.handle.id, at_version=done.handle.version - 1)
    return None


@dataclass
class _Report:
    """Says what a command did, and then sees it through to adoption if asked."""

    cli: Invocation
    dry_run: bool
    controller: Controller | None = None
    wait: float | None = None
    interrupt: bool = False
    reason: str | None = None

    async def of(self, done: LoopDone, before: Handle | None, what: str | None = None) -> None:
        handle, changes = done.handle, differences(before, done.handle)
        old, new = before.model if before else None, handle.model
        smaller_window = bool(new and new.has_smaller_window_than(old))
        if not self.cli.json:
            verb = "would be" if self.dry_run else "is now"
            state = (
                f"{verb} at version {handle.version}"
                if done.changed
                else f"stays at version {handle.version}"
            )
            what = what or (None if done.changed else "nothing to change")
            say(
                f"{handle.id} "
                f"{state}{f': {what}' if what else ''}{' (dry run)' if self.dry_run else ''}"
            )
            print_differences(changes)
            if old and new and smaller_window:
                sizes = f"{old.limits.window_tokens:,} → {new.limits.window_tokens:,} tokens"
                say(
                    f"It has a smaller context window ({sizes}), "
                    "which a long conversation may not fit."
                )
            if done.hidden_by:
                say(
                    "Part of its own selection is hidden by the override "
                    f"{listed(done.hidden_by)}, "
                    "until that ends."
                )
        adopted = None
        try:
            if self.controller and not self.dry_run:
                adopted = False if self.wait is not None else None
                done = await self.controller.see_through(
                    done, self.wait, self.interrupt, self.reason
                )
                adopted = True if self.wait is not None else None
        finally:
            if self.cli.json:
                print_json(
                    asdict(done)
                    | {"changes": changes, "adopted": adopted, "smaller_window": smaller_window}
                )
        if adopted and not self.cli.json:
            stopped = done.handle.status == "stopped"
            say(
                "Stopped: no turn is open."
                if stopped
                else "Adopted: no turn runs on an older version."
            )
