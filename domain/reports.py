"""What a client's report, or a turn's end, says about a model."""

from ..events.health import Requests
from ..events.loop import Handle
from ..events.turn import TurnEnded
from ..events.value import recast
from .blame import Source
from .health import Seen
from .turn import Turn


def of_turn_end(turn: Turn) -> Requests | None:
    """Counts a turn with no reported requests as one request, if its end shows how it went."""
    end = turn.latest
    if isinstance(end, TurnEnded) and not end.reported and (end.outcome == "done" or end.failure):
        return Requests(loop=turn.last.subject, turn=end.turn, failure=end.failure)
    return None


def seen_in(
    turn: Turn, handle: Handle, requests: Requests, told_at: float, slow: float | None
) -> Seen:
    """Turns a client's report into evidence. `handle` and `slow` are those of the turn."""
    at = told_at - requests.ago
    if not turn.is_open:  # a request cannot be later than its turn's end
        at = min(at, turn.last.time.timestamp())
    mean = requests.seconds / (requests.count or 1)
    is_late = slow is not None and mean > slow
    return recast(
        requests,
        Seen,
        at=at,
        loop=handle.id,
        client=turn.client,
        source=Source(turn.host, requests.key),
        revision=handle.definition.revision,
        kind=requests.failure.kind if requests.failure else "timeout" if is_late else None,
        number=requests.count,
        effort=handle.effort,
        sent=at - mean if requests.sent_ago is None else min(told_at - requests.sent_ago, at),
        waits=requests.waits or ((mean,) if mean else ()),
    )
