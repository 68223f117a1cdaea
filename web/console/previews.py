"""Words a dry run, beside how things stand now.

The present is read after the dry run. If it has changed in between, Apply is refused.
"""

from ...client.inspecting import active_override, open_turns, swapped_by
from ...events import commands, queries, replies
from ...events.spend_limit import SpendLimitReport
from ...wording import differences, loops, overrides, revisions, spend_limits
from ...wording.layout import Paragraph
from .visit import Visit


async def preview_of(
    visit: Visit, name: str, command: commands.Command, done: replies.Reply
) -> list[Paragraph]:
    """Returns nothing for a kind of command that the console has no form for."""
    match done:
        case replies.LoopDone() if not isinstance(command, commands.Start):
            return await _of_loop(visit, command, done)
        case replies.RolloutDone():
            return await _of_rollout(visit, done)
        case replies.OverrideDone():
            before = await active_override(visit.login.steer, name)
            ends = isinstance(command, commands.Revert | commands.EndFailover)
            return [*overrides.verdict(done, before, ends, dry_run=True), *overrides.preview(done)]
        case replies.SpendLimitDone():
            now = await limit_named(visit, name)
            return [*spend_limits.verdict(done, dry_run=True), *spend_limits.effects(done, now)]
    return []


async def limit_named(visit: Visit, name: str) -> SpendLimitReport | None:
    pages = await visit.ask_all(queries.ListSpendLimits(wait=False), replies.SpendLimitsPage)
    return next((it for page in pages for it in page.limits if it.name == name), None)


async def _of_loop(
    visit: Visit, command: commands.Command, done: replies.LoopDone
) -> list[Paragraph]:
    after = done.handle
    now = await visit.ask(queries.GetHandle(), replies.HandleReply, after.id)
    said = [*loops.change(command, done, now.handle)]
    if after.mode != now.handle.mode and after.definition == now.handle.definition:
        on = after.definition
        definition = (await visit.login.steer.definition(on.name, on.revision)).definition
        said += differences.mode_change(definition, now.handle.mode, after.mode)
    running, lapsed = await open_turns(visit.login.steer, after.id)
    if isinstance(command, commands.Interrupt) and not done.changed and (running or lapsed):
        said.append(loops.INTERRUPTED_ALREADY)
    said += loops.activity(now.handle, running, lapsed, now.resting)
    if isinstance(command, commands.Interrupt) and command.started_by and done.changed:
        said.append(["A turn that begins after ", command.started_by, " is left alone."])
    return said


async def _of_rollout(visit: Visit, done: replies.RolloutDone) -> list[Paragraph]:
    after, name = done.definition, done.definition.name
    before = (await visit.ask(queries.GetRollout(limit=1), replies.RolloutPage, name)).definition
    said = [*revisions.rollout_verdict(after, done.changed, dry_run=True)]
    if done.changed and (step := after.rollout):
        swapped = await swapped_by(visit.login.steer, before, step)
        said += differences.rollout_step(before, after, swapped)
    return said
