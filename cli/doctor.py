"""`doctor`: checks a deployment, and says how to mend each finding."""

from typing import Literal

import typer

from ..client import Unavailable
from ..client.link import Link
from ..events.value import Value
from ..projections import VerificationError, Verifier
from .audit import verify_live
from .invocation import FAILED, Invocation
from .output import counted, print_json, say, table


class Check(Value, frozen=True):
    check: str
    result: Literal["ok", "problem", "skipped"]
    detail: str


async def doctor(cli: Invocation) -> None:
    """Check the server, the streams, the service and the hash chains."""
    from ..services.diagnosis import StreamsHidden, stream_findings
    from ..services.setup import server_fault, server_version

    async with Link.open(cli.endpoint, cli.actor or "doctor") as link:
        checks = [_check("server", server_fault(link), f"nats-server {server_version(link)}")]
        try:
            checks += [_check(*finding) async for finding in stream_findings(link, cli.subjects)]
        except StreamsHidden as why:
            checks.append(Check("streams", "skipped", str(why)))
    checks += await _through_the_service(cli)
    healthy = all(check.result != "problem" for check in checks)
    if cli.json:
        print_json({"ok": healthy, "checks": checks})
    else:
        say(*table((check.result, check.check, check.detail) for check in checks))
    if not healthy:
        raise typer.Exit(FAILED)


async def _through_the_service(cli: Invocation) -> list[Check]:
    verifier, broken = Verifier(), None
    try:
        async with cli.connect() as steer:
            await verify_live(steer, verifier)
    except Unavailable as error:
        return [
            Check("service", "problem", error.message),
            Check("chains", "skipped", "they are read through it"),
        ]
    except VerificationError as error:
        broken = f"{error}; restore a verified export into a new journal"
    return [
        Check("service", "ok", "it answers"),
        _check("chains", broken, f"{counted(verifier.records, 'record')} hold"),
    ]


def _check(name: str, problem: str | None, fine: str) -> Check:
    return Check(name, "problem" if problem else "ok", problem or fine)
