"""What a rollback took back. It stays back until somebody ships it `again`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ..events.definition import BoundDefinition, BoundMode
from ..events.errors import ChangeError, listed
from ..events.model import NO_EFFORT
from ..events.record import Record
from ..events.rollout import RolloutSet
from ..events.value import Value
from .active_rollout import Standing


class Part(NamedTuple):
    """One thing that decides how an agent behaves. A model's price and size do not count."""

    what: str  # as a message names it
    where: object  # a mode's name, or an alias; None stands for any mode that is new
    value: object


class TakenBack(NamedTuple):
    revision: int
    parts: frozenset[Part]  # that it brought in, and that nobody has shipped again
    cause: Record[Any]


def brought_in(new: BoundDefinition, old: BoundDefinition) -> frozenset[Part]:
    """The parts that loops would gain by moving from `old` to `new`."""
    found = {_text("system text", "", new.system)} - {_text("system text", "", old.system)}
    for mode in new.modes:
        before = old.mode(mode.name)
        where = mode.name if before else None
        found |= {*_parts(mode, where)} - {*_parts(before or old.modes[0], where)}
    if new.initial_mode != old.initial_mode:
        now, before = new.mode(new.initial_mode), old.mode(old.initial_mode)
        assert now and before
        found |= {*_parts(now, "(initial)")} - {*_parts(before, "(initial)")}
    for alias in new.models.keys() & old.models.keys():  # a loop may have chosen any of them
        if (model := new.models[alias].served_at) != old.models[alias].served_at:
            found.add(Part("model", ("alias", alias), model))
    for alias in new.fallbacks.keys() | old.fallbacks.keys():
        found |= {*_fallbacks(new, alias)} - {*_fallbacks(old, alias)}
    found |= {*_numbers("failover", None, new.failover)} - {
        *_numbers("failover", None, old.failover)
    }
    return frozenset(found)


def fold_taken_back(
    before: Mapping[int, TakenBack],
    record: Record[Any],
    revisions: Sequence[BoundDefinition],
    was: Standing,
    now: Standing,
) -> Mapping[int, TakenBack]:
    """What is taken back after a record: each revision that a rollout left for an earlier one."""
    ended = now.rollout.taken_back if now.rollout else None  # a canary, which may have been at 0%
    if max(was.default, now.default, was.offered, now.offered, ended or 0) > len(revisions):
        return before  # the definition is corrupt
    target = revisions[now.offered - 1]
    shipped = brought_in(target, revisions[was.default - 1])
    after = {
        revision: taken._replace(parts=taken.parts - shipped)
        for revision, taken in before.items()
        if revision != now.offered
    }
    if isinstance(record.data, RolloutSet):
        for revision in {was.default, ended or was.offered} - {now.default}:
            if revision > now.offered:
                parts = brought_in(revisions[revision - 1], target)
                after[revision] = TakenBack(revision, parts, record)
    return after


def require_none_of(
    taken_back: Mapping[int, TakenBack], new: BoundDefinition, default: BoundDefinition
) -> None:
    """Refuses a definition that would give loops a part which was taken back."""
    gained = brought_in(new, default)
    for taken in reversed([*taken_back.values()]):
        if kept := sorted({part.what for part in gained & taken.parts}):
            subject = f"{new.name} still has the {listed(kept)} of revision {taken.revision}"
            raise rolled_back(f"{subject}, which", taken, "Undo that in the definition")


def rolled_back(subject: str, taken: TakenBack, remedy: str) -> ChangeError:
    cause = taken.cause
    why = f" ({cause.reason})" if cause.reason else ""
    message = (
        f"{subject} was taken back by {cause.actor} on {cause.time:%Y-%m-%d}{why}. "
        f"{remedy}, or say --again to ship it all the same"
    )
    return ChangeError("rolled_back", message, field="again")


def _parts(mode: BoundMode, where: str | None) -> Iterator[Part]:
    model = mode.model
    yield _text("instructions", where, mode.instructions)
    yield Part("model", where, model.served_at)
    yield Part("model", where, (model.served_at, model.at_effort(NO_EFFORT).sampling))
    yield Part("effort", where, mode.effort)
    yield Part("tools", where, frozenset(mode.tools))
    yield from (Part("tools", where, tool) for tool in mode.tools)
    yield from _numbers("tool limits", where, mode.tool_limits)


def _fallbacks(definition: BoundDefinition, alias: str) -> Iterator[Part]:
    """A model's fallbacks, as a list and one by one, whatever their aliases are."""
    if model := definition.models.get(alias):
        chain = tuple(definition.models[it].served_at for it in definition.fallbacks.get(alias, ()))
        yield from (Part("fallbacks", model.served_at, each) for each in (chain, *chain))


def _numbers(what: str, where: str | None, settings: Value) -> Iterator[Part]:
    return (Part(what, where, setting) for setting in asdict(settings).items())


def _text(what: str, where: str | None, text: str) -> Part:
    """A text as a Part, which is equal in any mode and under any spacing."""
    words = " ".join(text.split())
    return Part(what, "" if words else where, words)
