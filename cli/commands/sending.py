"""Sends what a fleet's files declare, one command for each thing, and says what each did."""

from collections.abc import AsyncIterator, Collection

from msgspec.structs import replace

from ...client import ChangeError, Steer
from ...client.controller import Options
from ...client.sweeps import RolloutOptions
from ...domain.drift import Applied
from ...events.commands import Command, Define, PublishCatalog, SetTeams
from ...events.errors import listed
from ...events.operations import reply_to
from ...events.replies import CatalogDone, DefinitionDone, Done
from ...events.team import ALL_TEAMS
from ...projections.revisions import catalog_changes, definition_changes
from ..fleet_file import FleetFile


async def send(
    steer: Steer, fleet: FleetFile, options: Options, share: RolloutOptions
) -> AsyncIterator[tuple[str, Done]]:
    """Sends each thing in the files, and yields its name and the reply.

    Dry runs of all come first, so a refusal leaves everything as it was. What is unchanged is not
    sent, so the files may hold things of other teams.
    """
    commands = _commands(fleet, options, share)
    trials = [await _ask(steer, name, replace(it, dry_run=True)) for name, it in commands]
    for (name, command), trial in zip(commands, trials, strict=True):
        if trial.needs_approval and command.takes_effect:
            message = (
                f"the change to {_what(name, command)} needs approval by "
                f"{listed(trial.needs_approval)}, so nothing was sent; apply the files with "
                "--propose or, if it cannot wait, with --emergency and a reason"
            )
            raise ChangeError("needs_approval", message, allowed=trial.needs_approval)
    for (name, command), trial in zip(commands, trials, strict=True):
        is_due = trial.changed and not command.dry_run
        yield name, await _ask(steer, name, command) if is_due else trial


async def revision_applied(
    steer: Steer,
    name: str,
    done: DefinitionDone | CatalogDone,
    fleet: FleetFile,
    compared: Collection[str],
) -> Applied:
    """Describes a revision that was sent. Those in `compared` get a diff even if unchanged."""
    if isinstance(done, CatalogDone):
        entries, is_next = fleet.catalogs[name].entries, done.changed and done.revision > 1
        earlier = (await steer.catalog(name, done.revision - 1)).entries if is_next else entries
        return Applied(
            "catalog", name, done.revision, done.changed, catalog_changes(earlier, entries)
        )
    changes = []
    if done.base and (done.changed or name in compared):
        before = (await steer.definition(name, done.base)).definition
        changes = definition_changes(before, fleet.definitions[name][1])
    return Applied("definition", name, done.revision, done.changed, changes, done.base)


def _commands(
    fleet: FleetFile, options: Options, share: RolloutOptions
) -> list[tuple[str, Command]]:
    """The files' commands. Teams come last, or a new approval rule would block its own files."""
    commands: list[tuple[str, Command]] = [
        *((name, Define(definition=it, **share)) for name, (it, _) in fleet.definitions.items()),
        *((name, PublishCatalog(entries=it.entries)) for name, it in fleet.catalogs.items()),
        *fleet.spend_limits.items(),
        *([(ALL_TEAMS, SetTeams(teams=fleet.teams))] if fleet.teams else []),
    ]
    return [(name, replace(command, **options)) for name, command in commands]


async def _ask(steer: Steer, name: str, command: Command) -> Done:
    done = await steer.command(name, command, reply_to(command))
    assert isinstance(done, Done)
    return done


def _what(name: str, command: Command) -> str:
    return (
        "the teams"
        if isinstance(command, SetTeams)
        else f"the {command.about} {name}".replace("spend_", "spend ")
    )
