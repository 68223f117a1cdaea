"""What every reader of the journal checks: does this record follow its aggregate's last?"""

from typing import Any

from ..events.record import TURN_KINDS, Record
from ..events.subjects import NAME

_FIRST = ("started", "set", "defined", "published")


def break_in_chain(
    record: Record[Any], aggregate: str, version: int, digest: str | None
) -> str | None:
    """What is wrong with a record that comes after `version` of `aggregate`, if anything."""
    if record.version != version + 1:
        return f"it has version {record.version} where {version + 1} is due"
    if record.prev != digest:
        return f"its prev is not the hash of version {version}, so one of the two was altered"
    if record.id != f"{aggregate}.{record.version}" or record.aggregate != aggregate:
        return "its id, type and subject do not name this aggregate and version"
    if version == 0 and (record.kind in TURN_KINDS or not NAME.fullmatch(record.subject)):
        return "it names no loop, definition, catalog or override"
    if version == 0 and not (record.action in _FIRST or record.is_newer):
        return f"`{record.action}` cannot be the first record of a {record.kind}"
    return None
