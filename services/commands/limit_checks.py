"""Judges a turn by the spend limits over its loop, as it starts and as it is renewed."""

from dataclasses import dataclass

from msgspec.structs import replace

from ...domain.cover import Cover
from ...events.commands import TurnStart
from ...events.errors import INDEXING, ChangeError
from ...events.loop import Handle
from ...events.replies import LoopDone
from ...events.spend_limit import SpendLimit
from ...wording.spend_limits import refusal
from ..state.spend_view import SpendView
from ..state.view_reader import ViewReader


@dataclass
class LimitChecks(ViewReader):
    spend: SpendView

    async def prepare(self, handle: Handle) -> None:
        """Brings the counts of a loop's limits up to the views. Call it before `over`."""
        await self.spend.settled()
        if self.spend.limits.digest:
            await self.spend.counted(self._covering(handle))

    def over(self, handle: Handle, command: TurnStart) -> Handle:
        """The Handle that a turn gets. It is refused at a limit, unless its client sees to that.

        A run that goes on says itself which limits are reached, since it also knows when other
        clients hold all that is left.
        """
        if not self._covering(handle):
            return handle
        cover = self._cover(handle, command.reached if command.continues else None)
        handle = cover.over(handle)
        if command.reached is None:
            self._require_room(cover, handle.on_fallback(command.fallback))
        return handle

    def diverted(self, handle: Handle) -> Handle:
        return self._cover(handle).over(handle) if self._covering(handle) else handle

    async def answer(self, handle: Handle, command: TurnStart, actor: str) -> LoopDone:
        await self.spend.settled()
        done, client = LoopDone(changed=True, handle=handle), (actor, command.lease_id or "")
        if not self.spend.limits.digest:
            return done
        standings = (self.spend.standing(it, handle.id, client) for it in self._covering(handle))
        return replace(done, spend_limits=self.spend.limits.digest, standings=(*standings,))

    async def bars(self, runs_on: Handle) -> bool:
        await self.prepare(runs_on)
        return bool(self._covering(runs_on) and self._cover(runs_on).barring(runs_on.model))

    def _covering(self, handle: Handle) -> tuple[SpendLimit, ...]:
        limits = self.spend.limits
        return limits.covering(handle.definition, handle.labels) if limits.digest else ()

    def _cover(self, handle: Handle, reached: tuple[str, ...] | None = None) -> Cover:
        limits, revision = self._covering(handle), handle.definition
        if reached is None:
            reached = tuple(
                it.name for it in limits if self.spend.standing(it, handle.id).is_reached
            )
        # A loop may be at a limit that was lowered while it was idle, and that has no mark yet.
        self.spend.stirred.update(it.account(handle.id) for it in limits if it.name in reached)
        _, definition = self.journal.fleet.definition(revision.name, revision.revision)
        return Cover.of(limits, reached, handle, definition)

    def _require_room(self, cover: Cover, runs_on: Handle) -> None:
        if limit := cover.barring(runs_on.model):
            standing = self.spend.standing(limit, runs_on.id)
            raise refusal(limit, runs_on.id, runs_on.model, standing, outage=False)
        for limit in cover.capping(runs_on.model):
            if not self.spend.counts[limit.name].is_whole:
                message = f"what was spent under the limit {limit.name} is still being counted"
                raise ChangeError("overloaded", message, cause=INDEXING)
