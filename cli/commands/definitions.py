"""The commands that list, compare and roll out the revisions of definitions."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from ...client import ChangeError, LoopsteerError, NotAdopted, Steer
from ...client.inspecting import swapped_by
from ...events.questions import UsageRow
from ...events.rollout import DefinitionReport
from ...projections.revisions import definition_changes, is_prompt, prompt_diff
from ...wording import canaries, differences, revisions
from ...wording.layout import Changes, Diff, table
from ...wording.loops import failures
from .. import arguments
from ..invocation import Invocation

Name = Annotated[str, "The definition's name."]
Revision = Annotated[int, typer.Argument(min=1, help="A revision.", show_default=False)]


async def definitions(
    cli: Invocation,
    name: Annotated[str | None, typer.Argument(help="Show this one's revisions.")] = None,
) -> None:
    """List the definitions; or one's revisions, and how its canary compares."""
    async with cli.connect() as steer:
        if name is None:
            reports = [report async for report in steer.definitions()]
            cli.answer({"definitions": reports}, table(revisions.DEFINITIONS, reports))
            return
        page = await steer.rollout_status(name)
        report = page.definition
        used = await _side_by_side(steer, report) if cli.json else []
    fields = {"definition": report, "comparison": page.comparison, "side_by_side": used}
    cli.answer(fields, revisions.revisions(report))
    if report.rollout:
        cli.say(f"Rollout: {revisions.rollout_text(report.rollout)}")
    cli.say(*canaries.status(page))


async def diff(cli: Invocation, name: Name, a: Revision, b: Revision) -> None:
    """Show what differs between two revisions, with a unified diff for prompts."""
    async with cli.connect() as steer:
        before, after = [(await steer.definition(name, revision)).definition for revision in (a, b)]
    changes = definition_changes(before, after)
    prompts = prompt_diff(before, after, (f"{name}@{a}", f"{name}@{b}"))
    others = Changes([change for change in changes if not (prompts and is_prompt(change))])
    said = Diff(prompts) if changes else "They are the same."
    cli.answer({"changes": changes, "diff": prompts}, others, said)


async def rollout(
    cli: Invocation,
    sending: arguments.Sending,
    share: arguments.Share,
    name: Name,
    revision: Annotated[
        int | None, typer.Option(min=1, help="Default: its rollout's, else the latest.")
    ] = None,
    redefine: Annotated[bool, "Also move loops that were given their revision."] = False,
    back: Annotated[bool, "End the canary, and send its loops back."] = False,
) -> None:
    """Move a definition's loops, or a share of them, to a revision: wider, all, or back."""
    is_given = share.label or redefine or share.again or back
    if revision is None and share.percent is None and not is_given:
        await definitions(cli, name)  # a bare `rollout` must not finish a canary
        return
    async with cli.connect() as steer:
        options = share.options(redefine)
        done = await steer.rollout(name, revision, back=back, **options, **vars(sending))
        cli.exit_if_proposed(done)
        report, refusals, effects = done.definition, [], []
        if sending.dry_run and done.changed and report.rollout:
            before = (await steer.rollout_status(name)).definition
            swapped = await swapped_by(steer, before, report.rollout)
            effects = [*differences.rollout_step(before, report, swapped)]
        try:
            if not sending.dry_run and (page := await steer.await_rollout(name)):
                report, refusals = page.definition, [r async for r in steer.rollout_refusals(name)]
        except LoopsteerError as error:
            raise NotAdopted(f"the service will go on by itself, but for now {error}") from None
    failed = bool(report.rollout and report.rollout.refused)
    cli.conclude(
        asdict(done) | {"ok": not failed, "definition": report, "refusals": refusals},
        *revisions.rollout_verdict(report, done.changed, sending.dry_run),
        *effects,
        *failures("move", {refusal.loop: ChangeError.of(refusal) for refusal in refusals}),
    )


async def _side_by_side(steer: Steer, report: DefinitionReport) -> list[UsageRow]:
    if report.rollout is None or not report.rollout.canary:
        return []
    rows = steer.usage(by="revision", definition=report.name, since=report.rollout.began_at)
    return [row async for row in rows]
