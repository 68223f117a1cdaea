"""Says what a verification has proved, and what it has not."""

from ..events.errors import LoopsteerError, counted, listed
from ..projections import TurnVerifier, Verifier
from .layout import Caution, Said
from .values import when

NO_CHECKPOINT = "This is no checkpoint. Give the whole of what loopsteer checkpoint printed."


def verdict(journal: Verifier, turns: TurnVerifier) -> str | Caution:
    """Says in one line how far the proof goes. It is a Caution unless it covers every record."""
    if (known := journal.checkpoint) is None:
        return Caution("No fault was found, but without a checkpoint little is proved.")
    if journal.records > known.records:
        later = counted(journal.records - known.records, "later record")
        return Caution(f"Proved only up to record {known.records:,}. That leaves {later} unproved.")
    if turns.records > turns.proved:
        return Caution("The journal is proved whole, but not all of the turns are.")
    return "The journal and the turns are proved whole, up to their last records."


def failure(error: LoopsteerError) -> tuple[str, str]:
    """Returns what a verification that raised has found, and what to do next."""
    if error.kind == "journal_corrupt":
        return "Verification failed.", "Keep the journal as it is, and compare it with an export."
    if error.kind == "journal_replaced":
        return "Nothing is proved, since the checkpoint does not belong to this journal.", ""
    return "The verification did not finish, so it proves nothing.", "Try again."


def proof(journal: Verifier, turns: TurnVerifier | None) -> Said:
    yield from _of_journal(journal)
    if turns:
        yield from _of_turns(turns)
    elif (known := journal.checkpoint) and known.turns and known.turns.segments:
        yield Caution("Not proved: the turns. Pass their export with --turns.")


def _of_journal(verifier: Verifier) -> Said:
    if not verifier.records:
        yield "There are no records, so there is nothing to prove."
        return
    total = f"{counted(verifier.records, 'record')} of {counted(verifier.aggregates, 'aggregate')}"
    yield f"Proved: in {total}, no version is missing and every hash chain holds."
    unseen = "a changed last record, a cut tail, or an aggregate removed or rewritten whole"
    if (known := verifier.checkpoint) is None:
        yield Caution(f"Not proved: a chain cannot show {unseen}. That takes a checkpoint.")
        return
    checkpoint = f"the checkpoint of {when(known.taken_at)}"
    yield f"Proved: the first {known.records:,} are, byte for byte, those of {checkpoint}."
    if (later := verifier.records - known.records) > 0:
        yield Caution(f"Not proved: among the {later:,} since then, {unseen}.")


def _of_turns(turns: TurnVerifier) -> Said:
    total = f"{counted(turns.records, 'record')} of turns and leases"
    yield f"Proved: in {total}, every turn pins a record that the journal holds."
    if turns.diverted:
        named = listed(sorted({by.name for by in turns.pins.diversions}))
        starts = f"{counted(turns.diverted, 'turn')} that began diverted"
        yield f"Proved: for {starts}, the journal holds the record that says so, of {named}."
    if turns.unpinned:
        offline = f"{counted(len(turns.unpinned), 'turn')} began offline and pinned no version"
        yield Caution(f"Not proved: {offline}. Only their client vouches for their setting.")
    unseen = "that none was edited, added or removed"
    if turns.checkpoint is None:
        yield Caution(f"Not proved: {unseen}. That takes a checkpoint which covers turns.")
        return
    yield f"Proved: {turns.proved:,} of them are, byte for byte, those of the checkpoint."
    if turns.expired:
        yield f"{turns.expired:,} more in the checkpoint have passed their retention, and are gone."
    if turns.records > turns.proved:
        yield Caution(f"Not proved: among the other {turns.records - turns.proved:,}, {unseen}.")
