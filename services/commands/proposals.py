"""Approves and rejects proposals, and applies the approved ones.

Compare-and-swap on the proposal lets one decision win. Its command then runs under an id of the
proposal's own, so it is applied once, whichever replicas try.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from ...domain.proposal import Proposal
from ...domain.rights import Right, right_to, team_approving
from ...events.commands import COMMANDS, Approve, Command, Reject
from ...events.errors import ChangeError
from ...events.parsing import convert
from ...events.replies import ProposalDone
from ...projections.live.proposals import report_of
from ...projections.live.replayed import Replayed
from ..jetstream.clock import now
from ..jetstream.stream import StoreFailed
from ..state.journal_view import JournalView
from ..telemetry.logs import log
from ..writing.command_context import CommandContext, CommandHandlers
from ..writing.writer import Writer

_ABANDONED_AFTER = timedelta(seconds=6)  # longer than a request may take
_PASSING = "unavailable", "overloaded"


@dataclass
class ProposalCommands:
    journal: JournalView
    writer: Writer
    handlers: CommandHandlers

    async def approve(self, id: str, _: Approve, context: CommandContext) -> ProposalDone:
        journal = self.journal

        def decide(proposal: Proposal) -> None:
            proposal.approve(now(), journal.version_of)
            context.right = self._right_to_decide(proposal, context.actor)

        replayed = await self._find(id)
        changed = await self.writer.transact(f"proposal.{id}", context, decide) is not None
        if not context.dry_run:
            await self._apply(replayed)
            if error := replayed.aggregate.error:
                context.in_doubt = False
                raise ChangeError.of(error)
        return ProposalDone(
            changed=changed, proposal=report_of(replayed, now(), journal.version_of)
        )

    async def reject(self, id: str, _: Reject, context: CommandContext) -> ProposalDone:
        journal, actor = self.journal, context.actor

        def decide(proposal: Proposal) -> None:
            if (
                actor != proposal.proposed.proposed_by
                and not journal.fleet.membership(actor, now()).admin
            ):
                context.right = self._right_to_decide(proposal, actor)
            proposal.reject()

        replayed = await self._find(id)
        changed = await self.writer.transact(f"proposal.{id}", context, decide) is not None
        return ProposalDone(
            changed=changed, proposal=report_of(replayed, now(), journal.version_of)
        )

    async def run(self) -> None:
        """Applies the proposals whose replica stopped just after it had stored the approval."""
        while True:
            await asyncio.sleep(_ABANDONED_AFTER.total_seconds() / 2)
            for id in self.journal.names("proposal"):
                with suppress(ChangeError, StoreFailed):  # the next round tries again
                    replayed = self.journal.proposal(id)
                    is_due = replayed.aggregate.recorded == "approved"
                    if is_due and now() - replayed.latest.time > _ABANDONED_AFTER:
                        log.warning("applying an approved proposal that was left", proposal=id)
                        await self._apply(replayed)

    async def _find(self, id: str) -> Replayed[Proposal]:
        await self.journal.tail.caught_up()
        return self.journal.proposal(id)

    def _proposed_right(self, proposal: Proposal) -> Right:
        """The proposer's right as it is now, though a proposal outlasts its author's token."""
        proposed = proposal.proposed
        return right_to(
            proposed.proposed_by, proposed.name, _command_of(proposal), self.journal, None
        )

    def _right_to_decide(self, proposal: Proposal, actor: str) -> Right:
        proposer, right = proposal.proposed.proposed_by, self._proposed_right(proposal)
        fleet = self.journal.fleet
        return Right(team_approving(fleet.teams, fleet.membership(actor, now()), proposer, right))

    async def _apply(self, replayed: Replayed[Proposal]) -> None:
        proposal, approval = replayed.aggregate, replayed.latest
        if proposal.recorded != "approved":
            return
        command, proposed = _command_of(proposal), proposal.proposed

        def ask() -> Right:
            if conflict := proposal.conflict(self.journal.version_of):
                raise conflict
            return self._proposed_right(proposal)

        context = CommandContext.of(command, proposed.proposed_by, None)
        context.command_id, context.deadline = f"proposal/{proposal.id}", proposed.expires_at
        context.proposal, context.approved_by, context.ask = proposal.id, approval.actor, ask
        error = None
        try:
            await self.handlers[type(command)](proposed.name, command, context)
        except ChangeError as refusal:
            if context.in_doubt or refusal.kind in _PASSING:
                raise
            error = refusal.problem
        concluding = context.aside(deadline=None)
        await self.writer.transact(approval.aggregate, concluding, lambda it: it.conclude(error))


def _command_of(proposal: Proposal) -> Command:
    return convert(dict(proposal.proposed.command), COMMANDS[proposal.proposed.verb])
