"""Carries out the `score` command."""

from dataclasses import dataclass

from ...domain.aggregate import require_version
from ...events.commands import Score
from ...events.errors import ChangeError, quoted
from ...events.replies import Done
from ...events.score import Scored, latest_scores
from ..state.view_reader import ViewReader
from ..writing.command_context import CommandContext
from ..writing.turn_writer import append_turn


@dataclass
class ScoreCommands(ViewReader):
    async def score(self, name: str, command: Score, context: CommandContext) -> Done:
        """Any actor may score any turn that ran, also an open one or one of a stopped loop."""
        for ticket in self.journal.tail.caught_up(), self.turns.tail.caught_up():
            await ticket
        loop, seen = self.journal.loop(name), self.turns.tail.position
        context.admit()
        turn = await self.turns.find(name, command.turn)
        if turn is None or turn.never_ran:
            message = f"{name} has no turn {quoted(command.turn)}"
            raise ChangeError("unknown_turn", message, field="turn")
        state = turn.latest
        given = await self.turns.score_records(name, state.run_id)
        if any(map(context.is_resend_of, given)):
            return Done(changed=True)
        context.check_deadline()
        require_version(name, loop.latest.version, command.if_version)
        if command.scores.items() <= latest_scores(record.data for record in given).items():
            return Done(changed=False)
        scored = Scored(
            turn=state.turn,
            run=state.run_id,
            definition=(await self.journal.past.pinned_by(loop, state)).definition,
            started_at=state.started_at,
            scores=command.scores,
        )
        await append_turn(self.turns, name, scored, context, seen)
        return Done(changed=True)
