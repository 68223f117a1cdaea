"""Who decided, why, and under which command: what a record's envelope adds to its event."""

import dataclasses
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, Self

import msgspec
from msgspec.structs import force_setattr

from ...domain.preview import Preview
from ...domain.rights import FREE, Right
from ...events.commands import Command
from ...events.errors import ChangeError, quoted
from ...events.record import TRACEPARENT, TYPES, Event, Record
from ...events.replies import Reply
from ...events.subjects import Subjects
from ...transport.link import NotSent
from ..jetstream.clock import now
from ..jetstream.stream import Conflict

_TRACESTATE = re.compile(r"[ -~]{1,512}")
_NOT_HASHED = ("command_id", None), ("deadline", None), ("dry_run", False)
_canonical = msgspec.json.Encoder(order="sorted").encode


@dataclass(slots=True, kw_only=True)
class CommandContext:
    actor: str
    reason: str | None
    command_id: str
    command_hash: str
    traceparent: str | None = None
    tracestate: str | None = None
    deadline: datetime | None = None
    dry_run: bool = False
    force: bool = False
    if_version: int | None = None
    if_preview: Preview | None = None
    in_doubt: bool = False  # an append was sent, and may or may not be stored
    ask: Callable[[], Right] | None = None  # checks the sender's right; None for the service
    right: Right = FREE  # what `ask` last gave
    proposal: str | None = None
    approved_by: str | None = None
    emergency: bool = False
    # Called before the first append.
    announce: Callable[[Record[Any]], Awaitable[None]] | None = None
    rehearsed: Record[Any] | None = None  # what a dry run would have stored
    basis: str | None = None  # what a dry run was decided on

    @classmethod
    def of(cls, command: Command, actor: str, headers: Mapping[str, str] | None) -> Self:
        hashed = copy(command)  # `replace` would check every field again
        for name, default in _NOT_HASHED:
            force_setattr(hashed, name, default)
        content = _canonical(hashed)
        context = cls(
            actor=actor,
            reason=command.reason,
            command_id=command.command_id or os.urandom(16).hex(),
            command_hash=sha256(f"{command.verb}\n{actor}\n".encode() + content).hexdigest(),
            deadline=command.deadline,
            dry_run=command.dry_run,
            force=command.force,
            if_version=command.if_version,
            if_preview=Preview.parse(command.if_preview) if command.if_preview else None,
            emergency=command.emergency,
        )
        trace = headers and {name.lower(): value for name, value in headers.items()}
        if trace and TRACEPARENT.fullmatch(trace.get("traceparent", "")):
            context.traceparent = trace["traceparent"]
            if _TRACESTATE.fullmatch(trace.get("tracestate", "")):
                context.tracestate = trace["tracestate"]
        return context

    @classmethod
    def following(cls, cause: Record[Any], command_id: str | None = None) -> Self:
        """Makes the context of a record that follows from `cause`, in the name of its author."""
        return cls(
            actor=cause.actor,
            reason=cause.reason,
            command_id=command_id or os.urandom(16).hex(),
            command_hash=cause.commandhash,
            traceparent=cause.traceparent,
            tracestate=cause.tracestate,
            right=Right(cause.team),
            proposal=cause.proposal,
            approved_by=cause.approved_by,
            emergency=cause.emergency,
        )

    @classmethod
    def expiring(cls, cause: Record[Any]) -> Self:
        """Makes the context of the record that ends what `cause` set for a time."""
        context = cls.following(cause)
        context.reason = f"expired: {cause.reason}" if cause.reason else "expired"
        return context

    @classmethod
    def of_service(cls, actor: str) -> Self:
        """Makes the context of a record that the service decides on by itself."""
        id = os.urandom(16).hex()
        hashed = sha256(id.encode()).hexdigest()
        return cls(actor=actor, reason=None, command_id=id, command_hash=hashed)

    def aside(self, **changes: Any) -> Self:
        """Makes the context of a record about this command, which is not the change itself."""
        own: dict[str, Any] = dict.fromkeys(("ask", "announce", "if_version", "if_preview"))
        hashed = sha256(self.command_hash.encode()).hexdigest()
        return dataclasses.replace(self, command_hash=hashed, in_doubt=False, **own | changes)

    def admit(self) -> None:
        """Checks the sender's right against the present view. Raises `forbidden`."""
        if self.ask:
            self.right = self.ask()

    @property
    def lacks_approval(self) -> bool:
        return bool(self.right.guarded_by and self.ask) and not (self.approved_by or self.emergency)

    async def attempt(self, append: Awaitable[int]) -> int:
        """Awaits an append, and leaves `in_doubt` set unless the append certainly failed."""
        before, self.in_doubt = self.in_doubt, True
        try:
            return await append
        except (Conflict, NotSent, ChangeError):
            self.in_doubt = before
            raise

    def is_resend_of(self, record: Record[Any]) -> bool:
        if record.commandid != self.command_id:
            return False
        if record.commandhash != self.command_hash:
            self.in_doubt = False
            message = (
                f"the id {quoted(self.command_id)} was used for another command; use a new one"
            )
            raise ChangeError("command_id_reused", message, field="command_id")
        return True

    def check_deadline(self) -> None:
        if self.deadline is not None and now() >= self.deadline:
            message = (
                "the deadline has passed; if it was only just sent, compare your clock with NATS's"
            )
            raise ChangeError("context_done", message, field="deadline")

    def record(
        self,
        event: Event,
        subjects: Subjects,
        id: str,
        version: int,
        time: datetime,
        prev: str | None,
    ) -> Record[Any]:
        """Wraps an event in a record. `id` begins with a kind and a name: `loop.billing-7.2`."""
        return Record(
            specversion="1.0",
            id=id,
            source=f"/{subjects.prefix}",
            type=TYPES[type(event)],
            subject=id.split(".")[1],
            time=time,
            version=version,
            actor=self.actor,
            reason=self.reason,
            force=self.force,
            team=self.right.team,
            proposal=self.proposal,
            approved_by=self.approved_by,
            emergency=self.emergency,
            commandid=self.command_id,
            commandhash=self.command_hash,
            prev=prev,
            traceparent=self.traceparent,
            tracestate=self.tracestate,
            data=event,
        )


CommandHandler = Callable[[str, Any, CommandContext], Awaitable[Reply]]
CommandHandlers = Mapping[type[Command], CommandHandler]
