"""`apply` and `check`: definitions and catalogs, from files."""

from pathlib import Path
from typing import Annotated

from ...client.controller import Options
from ...events.errors import counted, listed
from ...wording.layout import Caution
from ..arguments import DryRun, Emergency, Propose, Reason, Share
from ..fleet_file import load
from ..invocation import Invocation, WrongUsage
from .applying import Applying
from .applying_limits import Surroundings, limit_warnings

Files = Annotated[list[Path], "TOML with models, definitions and catalogs, or folders of it."]


async def check(cli: Invocation, files: Files) -> None:
    """Check files as `apply` would, with no server."""
    fleet = load(*files)
    found = [counted(len(fleet.definitions), "definition"), counted(len(fleet.catalogs), "catalog")]
    if fleet.spend_limits:
        found.append(counted(len(fleet.spend_limits), "spend limit"))
    if fleet.teams:
        found.append(counted(len(fleet.teams), "team"))
    names = {section: [*things] for section, things in fleet._asdict().items()}
    warnings = limit_warnings(fleet, Surroundings())
    valid = f"The files are valid. They hold {listed(found)}."
    cli.answer(names | {"warnings": warnings}, valid, *map(Caution, warnings))


async def apply(
    cli: Invocation,
    share: Share,
    files: Files,
    dry_run: DryRun = False,
    exit_code: Annotated[
        bool, "With --dry-run, exit 1 if the service differs from the files."
    ] = False,
    redefine: Annotated[bool, "Move every running loop to these revisions."] = False,
    reason: Reason = None,
    propose: Propose = False,
    emergency: Emergency = False,
) -> None:
    """Check whole files, then send what differs. It is safe to run again.

    With --percent or -l, only that share of the loops gets each new revision. Without them,
    one whose guard has steps starts at the first.
    """
    if exit_code and not dry_run:
        raise WrongUsage("--exit-code goes with --dry-run")
    if redefine and (share.label or share.percent not in (None, 100)):
        raise WrongUsage("--redefine moves every loop; leave it out for --percent or -l")
    options = Options(reason=reason, dry_run=dry_run, propose=propose, emergency=emergency)
    await Applying(cli, load(*files), share, options, redefine, exit_code).run()
