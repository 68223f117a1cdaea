"""Says what a verification has proved, and what it has not."""

from typing import Any

from ...projections import TurnVerifier, Verifier
from .output import counted, print_json, say, when


def print_proof(as_json: bool, journal: Verifier, turns: TurnVerifier | None) -> None:
    known = journal.checkpoint
    if as_json:
        proof: dict[str, Any] = {
            "ok": True,
            "records": journal.records,
            "aggregates": journal.aggregates,
        }
        proof["checkpointed"] = known.records if known else 0
        if turns:
            proof["turns"] = {
                "records": turns.records,
                "checkpointed": turns.proved,
                "expired": turns.expired,
                "unpinned": len(turns.unpinned),
            }
        print_json(proof)
        return
    _print_journal(journal)
    if turns:
        _print_turns(turns)
    elif known and known.turns and known.turns.segments:
        say("Not proved: the turns. Pass their export with --turns.")


def _print_journal(verifier: Verifier) -> None:
    if not verifier.records:
        say("There are no records, so there is nothing to prove.")
        return
    total = f"{counted(verifier.records, 'record')} of {counted(verifier.aggregates, 'aggregate')}"
    say(f"Proved: in {total}, no version is missing and every hash chain holds.")
    unseen = "a changed last record, a cut tail, or an aggregate removed or rewritten whole"
    if (known := verifier.checkpoint) is None:
        say(f"Not proved: a chain cannot show {unseen}. Pass --checkpoint for that.")
        return
    say(
        f"Proved: the first {known.records:,} are, byte for byte, "
        f"those of the checkpoint of {when(known.taken_at)}."
    )
    if verifier.records > known.records:
        say(f"Not proved: among the {verifier.records - known.records:,} since then, {unseen}.")


def _print_turns(turns: TurnVerifier) -> None:
    say(
        f"Proved: in {counted(turns.records, 'record')} of turns and leases, "
        "every turn pins a record that the journal holds."
    )
    if turns.unpinned:
        say(
            f"Not proved: {counted(len(turns.unpinned), 'turn')} began offline and pinned no "
            "version. Their setting is their client's word."
        )
    unseen = "that none was edited, added or removed"
    if turns.checkpoint is None:
        say(f"Not proved: {unseen}. That takes a checkpoint which covers turns.")
        return
    say(f"Proved: {turns.proved:,} of them are, byte for byte, those of the checkpoint.")
    if turns.expired:
        say(f"{turns.expired:,} more in the checkpoint have passed their retention, and are gone.")
    if turns.records > turns.proved:
        say(f"Not proved: among the other {turns.records - turns.proved:,}, {unseen}.")
