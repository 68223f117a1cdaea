"""The commands that ask about the whole fleet: who changed what, which turns ran, at what cost."""

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, TypeVar

import typer

from ...client.questions import Scope
from ...wording import history, spreadsheet
from ...wording import turns as wording
from ...wording.layout import Said, table
from .. import arguments
from ..arguments import instant_of, selector_of
from ..invocation import Invocation, WrongUsage, show_warnings
from ..terminal import warn

T = TypeVar("T")

Format = Annotated[Literal["table", "csv"], "csv is for a spreadsheet."]
Limit = Annotated[
    int | None,
    typer.Option(min=1, help="Only the newest so many. Default: 100 in a table, else all."),
]
Outcome = Literal["done", "failed", "interrupted", "withdrawn", "abandoned", "open"]

_IN_A_TABLE = 100


@dataclass(kw_only=True)
class Asking:
    """The options of every question about the fleet."""

    since: arguments.Since = None
    until: arguments.Until = None
    label: arguments.Selector = None
    team: Annotated[str | None, "Only the definitions that this team owns."] = None
    format: Format = "table"

    def scope(self, limit: int | None) -> Scope:
        return {
            "since": None if self.since is None else instant_of(self.since),
            "until": None if self.until is None else instant_of(self.until),
            "selector": selector_of(self.label),
            "team": self.team,
            "limit": limit + 1 if limit else 10_000,
        }


async def log(
    cli: Invocation,
    asking: Asking,
    by: Annotated[
        list[str] | None, typer.Option(metavar="ACTOR", help="Only this actor's.")
    ] = None,
    type: Annotated[list[str] | None, "Only this type, as in mode_changed or override."] = None,
    limit: Limit = None,
) -> None:
    """Show who changed what across the fleet, newest first. An override or rollout is one line."""
    limit = _limit(cli, asking.format, limit)
    async with cli.connect() as steer:
        lines = steer.log(by=by or (), types=type or (), **asking.scope(limit))
        await _show(cli, asking.format, "lines", lines, limit, spreadsheet.LOG, history.log)


async def turns(
    cli: Invocation,
    asking: Asking,
    loop: Annotated[str | None, typer.Argument(help="Default: every loop.")] = None,
    open: Annotated[bool, "Only those that are running."] = False,
    model: Annotated[str | None, "Only on this alias or model name."] = None,
    outcome: Annotated[Outcome | None, "Only those that ended so."] = None,
    limit: Limit = None,
) -> None:
    """List a loop's turns, and the version that each pinned; or the fleet's, newest first."""
    if open and outcome not in (None, "open"):
        raise WrongUsage("give --open or --outcome, not both")
    async with cli.connect() as steer:
        if loop and asking == Asking() and not (model or outcome or limit):
            reports = [report async for report in steer.turns(loop, open=open or None)]
            reports.sort(key=lambda report: report.started_at)  # stale turns are recorded late
            cli.answer({"turns": reports}, table(wording.LOOP_TURNS, reports))
            return
        limit = _limit(cli, asking.format, limit)
        scope = asking.scope(limit)
        found = steer.fleet_turns(
            loop=loop, model=model, outcome="open" if open else outcome, **scope
        )
        await _show(
            cli, asking.format, "turns", found, limit, spreadsheet.TURNS, wording.fleet_turns
        )


async def usage(
    cli: Invocation,
    asking: Asking,
    by: Annotated[
        list[str] | None,
        "label:KEY, model, definition, revision, team, loop, day or hour. Can be repeated.",
    ] = None,
    definition: arguments.OfDefinition = None,
) -> None:
    """Sum up turns, tokens and cost. Days are in UTC."""
    groups = [*dict.fromkeys(by or ())]
    async with cli.connect() as steer:
        rows = steer.usage(by=groups, definition=definition, **asking.scope(None))
        columns = (*groups, *spreadsheet.USAGE)
        await _show(cli, asking.format, "rows", rows, None, columns, partial(wording.usage, groups))


def _limit(cli: Invocation, format: str, given: int | None) -> int | None:
    return given or (_IN_A_TABLE if format == "table" and not cli.json else None)


async def _show(
    cli: Invocation,
    format: str,
    name: str,
    items: AsyncIterator[T],
    limit: int | None,
    columns: Sequence[str],
    words: Callable[[list[T]], Said],
) -> None:
    """Prints up to `limit` items as JSON, as CSV with these columns, or in these words."""
    show_warnings()
    found, count, more, as_csv = list[T](), 0, False, format == "csv" and not cli.json
    if as_csv:
        sys.stdout.buffer.write(spreadsheet.header(columns))
    async for item in items:
        if more := count == limit:
            break
        count += 1
        sys.stdout.buffer.write(spreadsheet.row(columns, item)) if as_csv else found.append(item)
    if not as_csv:
        cli.answer({name: found, "more": more}, *(() if cli.json else words(found)))
    if more and not cli.json:
        warn(f"these are the newest {limit:,}; raise --limit for more")
