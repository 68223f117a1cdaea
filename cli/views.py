"""The commands that only look."""

import json
from collections import Counter
from typing import Annotated, Any

import typer

from ..client import Entry, Handle, Steer
from ..events.errors import ChangeError
from ..events.loop import Setting
from ..events.replies import HandleReply
from ..events.subjects import check_name
from ..events.value import now
from ..projections.history import flattened, labels_text, model_text
from .arguments import At, Loop, moment_of
from .invocation import Invocation, tell_of_outages
from .output import counted, print_json, say, shown, table, warn, when


async def show(
    cli: Invocation,
    loop: Loop,
    at: At = None,
) -> None:
    """Show what a loop should run on, and what its open turns do run on."""
    query = moment_of(at)
    if (moment := query.at_time) and not cli.json:
        here = moment.astimezone().isoformat(" ", "seconds")
        ahead = ", which is still to come; so far" if moment > now() else ""
        say(f"At {when(moment, 'auto')} ({here} here){ahead}:")
    async with cli.connect() as steer:
        handle = (await steer.query(query, HandleReply, loop)).handle
        running = await _running(steer, loop) if at is None else []
    if cli.json:
        turns = [{"turns": count, "handle": pinned} for count, pinned in running]
        print_json(
            {"ok": True, "handle": handle}
            | ({"running": turns} if at is None else {"at": query.at_time})
        )
        return
    rows = _details(handle)
    if at is None:
        rows += [("running", _running_text(count, pinned, handle)) for count, pinned in running]
        rows += [] if running else [("running", "no open turn")]
    say(*table(rows))


async def watch(
    cli: Invocation,
    loop: Annotated[str | None, typer.Argument(help="Only this loop.")] = None,
    after: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSITION", help="Replay from here; 0 is the start."),
    ] = None,
    journal_id: Annotated[
        str | None, typer.Option(help="Refuse if the position is from another journal.")
    ] = None,
) -> None:
    """Print records as they are journalled, once and in order, through any outage."""
    only = None if loop is None else f"loop.{check_name(loop)}"
    tell_of_outages()
    async with cli.connect() as steer:
        async for entry in steer.watch(after=after, journal_id=journal_id):
            if only in (None, entry.aggregate):
                _print_entry(cli, entry)


async def resolve(
    cli: Invocation,
    catalog: Annotated[str, typer.Argument(show_default=False)],
    agent: Annotated[str, typer.Argument(help="The agent type.", show_default=False)],
    harness: Annotated[
        str | None, typer.Option(help="Default: the agent's default entry's.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="gateway or native.")] = None,
    model: Annotated[
        str | None, typer.Option("--model", "--alias", help="An alias of the entry.")
    ] = None,
    effort: Annotated[str | None, typer.Option(help="Default: the model's default.")] = None,
    target_alias: Annotated[
        str | None, typer.Option(help="Resolve backwards from this, as in fast@high.")
    ] = None,
) -> None:
    """Show the runtime that a catalog gives an agent."""
    async with cli.connect() as steer:
        if target_alias is None:
            runtime = await steer.resolve(
                catalog, agent, harness=harness, source=source, alias=model, effort=effort
            )
        else:
            effort = effort or target_alias.partition("@")[2] or "none"
            runtime = await steer.resolve_target(
                catalog,
                agent,
                effort=effort,
                harness=harness,
                source=source,
                target_alias=target_alias,
            )
    if cli.json:
        print_json({"ok": True, "runtime": runtime})
    else:
        say(*table((field, text.strip('"')) for field, text in flattened(runtime)))


async def _running(steer: Steer, loop: str) -> list[tuple[int, Handle]]:
    versions = Counter([turn.version async for turn in steer.turns(loop, open=True)])
    return [(versions[v], await steer.handle(loop, at_version=v)) for v in sorted(versions)]


def _running_text(count: int, pinned: Handle, wanted: Handle) -> str:
    turns = f"{counted(count, 'turn')} on version {pinned.version}"
    if pinned.version >= wanted.version:
        return f"{turns}, as wanted"
    return f"{turns}, not yet adopted: {_setting_text(pinned)}"


def _setting_text(setting: Setting | Handle) -> str:
    return f"mode {shown(setting.mode)}, model {model_text(setting)}, effort {setting.effort}"


def _details(handle: Handle) -> list[tuple[str, object]]:
    rows: list[tuple[str, object]] = [
        ("loop", handle.id),
        ("status", handle.status),
        ("version", handle.version),
        ("mode", f"{shown(handle.mode)}  (of {', '.join(map(shown, handle.modes))})"),
        ("model", model_text(handle)),
        ("effort", handle.effort),
        ("definition", handle.definition),
    ]
    if runtime := handle.runtime:
        rows.append(
            (
                "catalog",
                f"{handle.catalog}: {runtime.agent_harness}, {runtime.source}, {runtime.profile}",
            )
        )
        rows.append(("identity", runtime.identity_digest))
    optional = (("labels", labels_text(handle.labels)), ("overrides", " ".join(handle.overrides)))
    rows += [row for row in optional if row[1]]
    return [*rows, ("updated", f"{when(handle.updated_at)} by {handle.updated_by}")]


def _print_entry(cli: Invocation, entry: Entry) -> None:
    place: dict[str, Any] = {"position": entry.position, "journal_id": entry.journal_id}
    try:
        record = entry.record
    except ChangeError as error:
        if cli.json:
            print_json(place | {"corrupt": entry.stored})
        warn(f"{error} [{error.kind}]")
        return
    if cli.json:
        print_json(place | {"record": json.loads(entry.stored)})
        return
    words = [
        str(entry.position),
        when(record.time),
        record.kind,
        record.subject,
        f"v{record.version}",
    ]
    words += [record.action, f"by {record.actor}"]
    if isinstance(record.data, Setting):
        words.append(_setting_text(record.data))
    say("  ".join([*words, f"({record.reason})"] if record.reason else words))
