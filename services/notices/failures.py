"""Why a receiver did not take a notice, and for how long it is worth trying again."""

import math
from collections.abc import Mapping

from ...transport.retry import retry_after

# Seconds to retry a notice for, by why it fails. Later notices wait until it is given up.
FOR_EVER = math.inf  # the receiver is down or busy
IF_UNCLEAR = 600.0  # the receiver is broken, or this notice breaks it
IF_TURNED_AWAY = 15.0  # the URL or the secret is wrong, unless the receiver is being deployed
IF_REFUSED = 0.0  # the receiver does not want this notice

_LONGEST_WAIT = 3600.0  # that Retry-After can ask for


class NotDelivered(Exception):
    """A failed attempt, whose message is safe to log. `wait` is the receiver's Retry-After."""

    def __init__(self, why: str, retry_for: float = FOR_EVER, wait: float = 0.0) -> None:
        super().__init__(why)
        self.retry_for, self.wait = retry_for, wait


def answered(status: int, headers: Mapping[str, str]) -> NotDelivered:
    why = f"it answered {status}"
    if (wait := retry_after(headers)) is not None:
        return NotDelivered(why, FOR_EVER, min(wait, _LONGEST_WAIT))
    if status in (407, 408, 425, 429) or status >= 502:
        return NotDelivered(why, FOR_EVER)
    if status >= 500:
        return NotDelivered(why, IF_UNCLEAR)
    if status < 400 or status in (401, 403, 404, 405, 409):
        return NotDelivered(why, IF_TURNED_AWAY)
    return NotDelivered(why, IF_REFUSED)


def unanswered() -> NotDelivered:
    return NotDelivered("it was sent the notice, and did not answer in time", IF_UNCLEAR)
