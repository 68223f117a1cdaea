"""Runs the benchmarks that are named, or all of them, and prints one Markdown table."""

import sys
from collections.abc import AsyncIterator

import uvloop

from benchmarks import (
    commands,
    console,
    conversations,
    fleet,
    hearing,
    incidents,
    interfaces,
    outage,
    precedence,
    questions,
    scale,
    teams,
    turns,
    working,
)
from benchmarks.gateway import gateway
from benchmarks.measure import Row


def adapters() -> AsyncIterator[Row]:
    """Loaded last, since the first block wraps threads and pools for the whole process."""
    from benchmarks.adapters import steered_runs

    return steered_runs()


def spend_limits() -> AsyncIterator[Row]:
    """Loaded late too, since it opens blocks."""
    from benchmarks.spend_limits import rows

    return rows()


BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(
            commands.on_the_cluster,
            commands.against_peers,
            commands.flood,
            commands.two_replicas,
            teams.teams,
            incidents.override,
            turns.turns_on_one_node,
            turns.turns_on_three_nodes,
        ),
        *(
            scale.journal_size,
            conversations.resting_conversations,
            conversations.long_lived_client,
            hearing.hearing,
            scale.turn_memory,
            scale.audit_memory,
            incidents.recovery,
            incidents.failover,
            outage.leaving_a_provider,
            outage.beside_litellm,
            gateway,
            working.working_agents,
            fleet.running_agents,
            fleet.running_turns,
            precedence.commands_first,
            precedence.first_usage,
            questions.questions,
            console.screens,
            console.consoles,
            interfaces.interfaces,
        ),
        adapters,
        spend_limits,
    )
}


async def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {unknown.pop()}; there are {', '.join(BENCHMARKS)}")
    print(
        "| Work | loopsteer | Other side | Ratio | Target | Met |\n|---|---|---|---|---|---|",
        flush=True,
    )
    for name in names or BENCHMARKS:
        async for *cells, met in BENCHMARKS[name]():
            verdict = {True: "yes", False: "**no**", None: "-"}[met]
            print("|", " | ".join([*cells, verdict]), "|", flush=True)


uvloop.run(main(sys.argv[1:]))
