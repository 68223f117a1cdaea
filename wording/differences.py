"""Words what would be different for a loop in another mode, or on another revision."""

from collections import defaultdict
from collections.abc import Mapping

from ..events.definition import BoundDefinition
from ..events.errors import counted, listed
from ..events.rollout import DefinitionReport
from ..projections.revisions import (
    definition_changes,
    instructions_diff,
    is_prompt,
    lost_tools,
    prompt_diff,
)
from .layout import Caution, Changes, Diff, Said
from .revisions import rollout_text
from .values import mode_name, tools


def rollout_step(
    before: DefinitionReport, after: DefinitionReport, swapped: Mapping[int, BoundDefinition]
) -> Said:
    """Says what a dry run's step would replace, and which loops could not follow it."""
    step = after.rollout
    assert step
    if step.taken_back:
        on_it = sum(it.loops for it in before.revisions if it.revision == step.taken_back)
        yield f"That sends {counted(max(on_it - step.pinned - step.refused, 0), 'loop')} back."
    elif step.matched > step.moved:
        yield f"That moves {counted(step.matched - step.moved, 'loop')} to that revision."
    if until_now := before.rollout:
        yield f"Until now: {rollout_text(until_now)}"
        if until_now.revision == step.revision and step.percent < until_now.percent:
            yield Caution(
                f"That lowers the share from {until_now.percent:g}% to {step.percent:g}%."
            )
        if until_now.revision == step.revision and until_now.selector and not step.selector:
            yield Caution(f"It would no longer keep to the loops with {until_now.selector}.")
    for was, will_be in zip(before.revisions, after.revisions, strict=False):
        if will_be.taken_back and not was.taken_back:
            yield f"Revision {was.revision} would count as taken back."
    if step.refused:
        yield Caution(f"{counted(step.refused, 'loop')} could not be moved.")
    if len(swapped) > 1:
        (left, old), (_, new) = swapped.items()
        yield from revision_change(
            old, new, (f"{after.name}@{left}", f"{after.name}@{step.revision}")
        )


def revision_change(old: BoundDefinition, new: BoundDefinition, names: tuple[str, str]) -> Said:
    """Says what is different for a loop that goes from one revision to another."""
    yield Diff(diff := prompt_diff(old, new, names))
    yield Changes([it for it in definition_changes(old, new) if not (diff and is_prompt(it))])
    losing = defaultdict[tuple[str, ...], list[str]](list)
    for mode in old.modes:
        if (kept := new.mode(mode.name)) and (lost := lost_tools(mode, kept)):
            losing[lost].append(mode_name(mode.name))
    for lost, modes in losing.items():
        yield Caution(f"In {listed(modes)}, loops would lose {tools(lost)}.")


def mode_change(definition: BoundDefinition, before: str, after: str) -> Said:
    """Says what another mode would take from a loop, give it, and tell it."""
    old, new = definition.mode(before), definition.mode(after)
    assert old and new
    if lost := lost_tools(old, new):
        yield Caution(f"It would lose {tools(lost)}.")
    if gained := lost_tools(new, old):
        yield f"It would gain {tools(gained)}."
    yield Diff(instructions_diff(old, new))
