"""Every command passes here: may its sender do this, and must somebody else approve it?"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import msgspec
from msgspec.structs import asdict, replace

from ...domain.preview import Preview
from ...domain.proposal import LASTS, Proposal, versions_behind
from ...domain.rights import FREE, Right, right_to
from ...domain.statement import Statement
from ...events import limits
from ...events.commands import Command, Define, PublishCatalog, SetSpendLimit, SetTeams
from ...events.errors import ChangeError
from ...events.proposal import EmergencyDeclared, Intent, Proposed
from ...events.record import Record, digest, encode
from ...events.replies import Done, Reply
from ...projections.live.proposals import report_of
from ..jetstream.clock import now
from ..queries.log_lines import line_of
from ..state.journal_view import JournalView
from ..writing.command_context import CommandContext, CommandHandler, CommandHandlers
from ..writing.writer import Writer

_FROM_FILES = Define, PublishCatalog, SetSpendLimit, SetTeams


@dataclass
class Gate:
    journal: JournalView
    writer: Writer

    def before(self, handlers: CommandHandlers) -> CommandHandlers:
        return {shape: partial(self._carry_out, handler) for shape, handler in handlers.items()}

    async def _carry_out(
        self, handler: CommandHandler, name: str, command: Command, context: CommandContext
    ) -> Reply:
        """Asks on the view as it is. The writer asks again on a fresh one, at each decision."""
        context.ask = self._asking(context.actor, name, command)
        try:
            context.admit()
        except ChangeError:
            await self.journal.tail.caught_up()  # a refusal is never out of date
            if command.dry_run and isinstance(command, _FROM_FILES):
                same = cast(Done, await handler(name, command, context.aside()))
                if not same.changed:  # so that `apply` can pass over another team's things
                    return same
            context.admit()
        if command.propose and not command.dry_run:
            return await self._propose(handler, name, command, context)
        if context.if_preview:
            trial = copy(context)
            again = await _dry_run(handler, name, command, trial)
            if trial.basis and not (trial.rehearsed or command.dry_run):
                # It has nothing to do. A second try could hit a turn that the preview lacked.
                return again
        if command.emergency:
            context.announce = partial(self._declare_emergency, name, command, context)
        reply = await handler(name, command, context)
        if context.dry_run and context.basis:
            reply = replace(reply, preview=str(Preview.of(context.basis, cast(Done, reply))))
        if context.rehearsed and context.lacks_approval:
            return replace(reply, needs_approval=context.right.guarded_by)
        return reply

    def _asking(self, actor: str, name: str, command: Command) -> Callable[[], Right]:
        """Returns a function that runs the rule, unless nothing that the rule reads has changed."""
        journal, fleet = self.journal, self.journal.fleet
        asked_at: object = None
        right = FREE

        def ask() -> Right:
            nonlocal asked_at, right
            version = journal.version_of(f"loop.{name}") if fleet.teams.by_name else 0
            view = fleet.records, version, len(journal.corrupt)
            if view != asked_at:
                right, asked_at = right_to(actor, name, command, journal, now()), view
            return right

        return ask

    async def _propose(
        self, handler: CommandHandler, name: str, command: Command, context: CommandContext
    ) -> Reply:
        """Stores a command with its dry run, unless it would change nothing."""
        id, journal = _id_of("p", context), self.journal
        trial = context.aside(ask=context.ask)
        await journal.tail.caught_up()
        if not journal.find(f"proposal.{id}"):  # a resend is not held to its conditions again
            trial.if_version, trial.if_preview = context.if_version, context.if_preview
        reply = await _dry_run(handler, name, command, trial)
        if record := trial.rehearsed:
            kept = replace(command, command_id=None, deadline=None, if_preview=None, propose=False)
            proposed = Proposed(
                **asdict(await self._intent(name, command, trial, record)),
                proposed_by=context.actor,
                command=msgspec.to_builtins(kept),
                dry_run=_if_small(reply),
                versions=versions_behind(record, journal.version_of),
                expires_at=now() + LASTS,
            )
            context.ask = context.if_version = context.if_preview = None
            context.proposal = id
            make = partial(Proposal.make, id, proposed)
            await self.writer.transact(f"proposal.{id}", context, lambda _: None, make)
        if stored := journal.find(f"proposal.{id}"):
            proposal = report_of(stored, now(), journal.version_of)
            return replace(reply, changed=False, proposal=proposal)
        return reply

    async def _declare_emergency(
        self, name: str, command: Command, context: CommandContext, record: Record[Any]
    ) -> None:
        id, intent = _id_of("e", context), await self._intent(name, command, context, record)
        begin = partial(Statement.begin, id, EmergencyDeclared(**asdict(intent)))
        await self.writer.transact(f"emergency.{id}", context.aside(), lambda _: None, begin)

    async def _intent(
        self, name: str, command: Command, context: CommandContext, record: Record[Any]
    ) -> Intent:
        line = await line_of(self.journal, record)
        teams = context.right.guarded_by
        return Intent(
            verb=command.verb, name=name, teams=teams, changes=line.changes, diff=line.diff
        )


async def _dry_run(
    handler: CommandHandler, name: str, command: Command, trial: CommandContext
) -> Done:
    """Tries a command, and holds its outcome to any preview. The writer checks the versions."""
    trial.dry_run = True
    reply = cast(Done, await handler(name, replace(command, dry_run=True), trial))
    if trial.if_preview and trial.rehearsed:  # or else it would change nothing, or is a resend
        trial.if_preview.require_outcome(reply)
    return reply


def _id_of(letter: str, context: CommandContext) -> str:
    """A resent command gets the same id, and so is stored once."""
    return f"{letter}-{digest(encode([context.command_id, context.command_hash]))[:12]}"


def _if_small(reply: Reply) -> dict[str, Any] | None:
    return msgspec.to_builtins(reply) if len(encode(reply)) <= limits.REQUEST else None
