"""The everyday commands and queries, in the words of each interface."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from loopsteer.client import ChangeModel


class Feature(NamedTuple):
    """One use of it, in each interface's words. Python's gets a Steer and a Controller.

    An interface that lacks the feature has None.
    """

    subject: str
    body: dict[str, Any]
    path: str | None
    python: Callable[[Any, Any], Any] | None
    cli: str | None


def everyday(n: int) -> Iterator[tuple[str, Feature]]:
    """`n` differs from one use to the next, so that each command changes something."""
    model, mode = ("fast", "balanced")[n % 2], ("review", "work")[n % 2]
    new, on_l1 = f"new{n}", partial(command, "loops", "l1")
    yield (
        "Start a loop",
        command(
            "loops",
            new,
            "start",
            {"definition": "d0"},
            lambda s, _: s.start(new, definition="d0"),
            f"start {new} --definition d0",
        ),
    )
    yield (
        "Change a model",
        on_l1(
            "change",
            {"changes": [{"model": model}]},
            lambda _, c: c.change(ChangeModel(model)),
            f"set l1 --model {model}",
        ),
    )
    yield (
        "Change a mode",
        on_l1("set_mode", {"mode": mode}, lambda _, c: c.set_mode(mode), f"set l1 --mode {mode}"),
    )
    yield (
        "Label a loop",
        on_l1(
            "label", {"labels": {"n": new}}, lambda _, c: c.label({"n": new}), f"label l1 n={new}"
        ),
    )
    terms = {"select": {"labels": {"team": "t99"}}, "set": {"model": model}}
    override = partial(_override, labels={"team": "t99"}, model=model)
    words = f"override x -l team=t99 --model {model}"
    yield (
        "Try an override",
        command(
            "overrides",
            "x",
            "override",
            terms | {"dry_run": True},
            partial(override, dry_run=True),
            f"{words} --dry-run",
        ),
    )
    yield "Set an override", command("overrides", "x", "override", terms, override, words)
    share = 10 + n % 2
    yield (
        "Step a rollout",
        command(
            "definitions",
            "d0",
            "rollout",
            {"revision": 2, "percent": share},
            lambda s, _: s.rollout("d0", 2, percent=share),
            f"rollout d0 --revision 2 --percent {share}",
        ),
    )
    yield (
        "Show a loop",
        Feature("query.handle.l1", {}, "loops/l1", lambda s, _: s.handle("l1"), "show l1"),
    )
    yield (
        "A loop's history",
        Feature(
            "query.history.l2", {}, "loops/l2/history", lambda s, _: s.history("l2"), "history l2"
        ),
    )
    yield (
        "Explain a loop",
        Feature(
            "query.history.l2",
            {"explaining": 1},
            "loops/l2/history",
            lambda s, _: s.explain("l2"),
            "explain l2",
        ),
    )
    yield (
        "A loop's turns",
        Feature("query.turns.l2", {}, "loops/l2/turns", lambda s, _: s.turns("l2"), "turns l2"),
    )
    yield "List a hundredth of the loops", query("loops", "ls -l team=t7", selector="team=t7")
    yield "List all loops", query("loops", "ls")
    for listing in ("overrides", "definitions", "models"):
        yield f"List the {listing}", query(listing, listing)
    yield "The log of overrides", query("log", "log --type override", types=["override"])
    yield "A team's turns", query("fleet_turns", "turns -l team=t7", selector="team=t7")
    yield "Usage by team", query("usage", "usage --by label:team", by=["label:team"])
    yield "Export the journal", query("journal", "export")


def command(
    things: str, name: str, verb: str, body: dict[str, Any], python: Any, cli: str | None
) -> Feature:
    return Feature(f"cmd.{verb}.{name}.bench", body, f"{things}/{name}/{verb}", python, cli)


def query(what: str, cli: str, **body: Any) -> Feature:
    return Feature(f"query.{what}", body, what, lambda s, _: getattr(s, what)(**body), cli)


def _override(steer: Any, _: object, **terms: Any) -> Any:
    return steer.override("x", **terms)
