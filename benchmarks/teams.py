"""What asking for a member's right adds to a command."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks.measure import Row, alternating, at_most, latency, rate
from benchmarks.rig import new_rig
from loopsteer.client import connect
from loopsteer.events.team import Team
from tests.harness.samples import ASSISTANT

TEAMS, LOOPS, MANY, FEW, ROUNDS = 200, 500, 3000, 300, 7


async def teams() -> AsyncIterator[Row]:
    """Two services on one NATS take turns. The member's team is the last, and has a guard."""
    async with new_rig() as rig:
        pids = {prefix: rig.service("--prefix", prefix).pid for prefix in ("teams", "none")}
        for prefix in pids:
            steer = await rig.enter(connect(rig.nats.url, actor="admin", prefix=prefix))
            await steer.define(ASSISTANT)
            body = b'{"definition":"assistant","labels":{"env":"dev"}}'
            for number in range(LOOPS):
                await rig.send(f"{prefix}.cmd.start.l{number}.admin", body)
            if prefix == "teams":
                await steer.set_teams(_teams(rig.actor))
        for work, measure, count in (("Throughput", rate, MANY), ("Latency, p50,", latency, FEW)):
            sides = {
                prefix: partial(measure, partial(rig.change, prefix=prefix), count, LOOPS, pid)
                for prefix, pid in pids.items()
            }
            ours, theirs = (await alternating(sides, ROUNDS)).values()
            slower = theirs[0] / ours[0] if measure is rate else ours[0] / theirs[0]
            work += f" of a member of one of {TEAMS} teams, against no teams"
            yield at_most(work, ours, theirs, slower, 1.1)


def _teams(member: str) -> dict[str, Team]:
    others = {
        f"t{n}": Team(members=tuple(f"m{n}-{m}" for m in range(10)), definitions=(f"t{n}-*",))
        for n in range(TEAMS - 2)
    }
    ours = Team(members=(member,), definitions=("assist*",), approval="env=prod")
    return others | {"admins": Team(members=("admin",), admin=True), "z": ours}
