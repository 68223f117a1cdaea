"""`doctor`: checks a deployment, and says how to mend each finding."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from ...client import ChangeError, Steer
from ...client.inspecting import verify_journal
from ...events.errors import counted
from ...events.queries import GetStatus
from ...events.replies import Finding, StatusReply
from ...projections import VerificationError, Verifier
from ...transport.link import Link
from ...wording.layout import Table
from ..invocation import Invocation
from ..proving import entries

# Timeouts in seconds. They are short, since people run `doctor` during an outage.
_SERVICE_WAIT, _CHAINS_WAIT = 4.0, 6.0


async def doctor(cli: Invocation) -> None:
    """Check the server, the streams, each replica, the receivers of notices and the hash chains."""
    directly, through_the_service = await asyncio.gather(_nats(cli), _service(cli))
    checks = [*directly, *through_the_service]
    healthy = all(check.result != "problem" for check in checks)
    rows = [(check.result, check.check, check.detail) for check in checks]
    cli.conclude({"ok": healthy, "checks": checks}, Table((), rows))


async def _nats(cli: Invocation) -> list[Finding]:
    from ...services.admin.diagnosis import finding, stream_findings
    from ...services.jetstream.setup import server_fault, server_version
    from ...services.notices.findings import receiver_findings

    async with Link.open(cli.endpoint, cli.actor or "doctor") as link:
        server = finding("server", server_fault(link), f"nats-server {server_version(link)}")
        streams, receivers = await asyncio.gather(
            stream_findings(link, cli.subjects), receiver_findings(link, cli.subjects)
        )
        return [server, *streams, *receivers]


async def _service(cli: Invocation) -> list[Finding]:
    unread = Finding("chains", "skipped", "they are read through the service")
    async with cli.connect(timeout=_SERVICE_WAIT) as steer:
        try:
            replicas = (await steer.query(GetStatus(), StatusReply)).replicas
        except ChangeError as error:
            return [Finding("service", "problem", error.message), unread]
        serving = sum(replica.serving for replica in replicas)
        summary = f"{serving} of {counted(len(replicas), 'replica')} can answer"
        return [
            Finding("service", "ok" if serving else "problem", summary),
            *(replace(f, check=f"{r.name} {f.check}") for r in replicas for f in r.findings),
            await _chains(steer) if serving else unread,
        ]


async def _chains(steer: Steer) -> Finding:
    verifier, rest = Verifier(), "; `loopsteer verify` checks the rest"
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CHAINS_WAIT):
                await verify_journal(entries(steer), verifier)
                rest = ""
    except VerificationError as error:
        remedy = "restore a verified export into a new journal"
        return Finding("chains", "problem", f"{error}; {remedy}")
    except ChangeError as error:
        return Finding("chains", "problem", error.message)
    return Finding("chains", "ok", f"intact in {counted(verifier.records, 'record')}{rest}")
