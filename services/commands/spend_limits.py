"""Carries out people's commands on spend limits, and grants clients their parts."""

from dataclasses import dataclass

from msgspec.structs import replace

from ...domain.grants import more_for
from ...domain.override import confined
from ...domain.rights import may_work_under
from ...domain.spend_limit import Limit
from ...domain.spend_terms import unknown_definition, unknown_limit, warnings_about
from ...events.commands import RemoveSpendLimit, SetSpendLimit, SpendGrant
from ...events.replies import GrantDone, SpendLimitDone
from ...events.spend_limit import Ask, Grant, LeaseGranted, SpendLimit, SpendLimitSet, SpendTerms
from ...events.value import recast
from ...projections.live.grant_book import Client
from ..jetstream.clock import now
from ..state.list_prices import load_list_prices
from ..state.spend_view import SpendView
from ..state.view_reader import ViewReader
from ..writing.command_context import CommandContext
from ..writing.spend_marks import MarkWriter
from ..writing.turn_writer import append_turn
from ..writing.writer import Create, Decide, Writer


@dataclass
class SpendCommands(ViewReader):
    writer: Writer
    spend: SpendView
    marks: MarkWriter

    async def set(
        self, name: str, command: SetSpendLimit, context: CommandContext
    ) -> SpendLimitDone:
        def own() -> SetSpendLimit:
            teams, old = context.right.confined_to, self.journal.scope_of(name)
            select = command.select and confined(command.select, teams, old)
            return replace(command, select=select)

        await load_list_prices()
        done = await self._commit(
            name,
            context,
            lambda limit: limit.change(own(), now()),
            lambda: Limit.declare(name, own(), now()),
        )
        if (terms := done.terms) is None:
            return done
        fleet = self.journal.fleet
        latest = {each: fleet.revisions(each)[-1] for each in fleet.definition_names()}
        warnings = *unknown_definition(name, terms, latest), *warnings_about(name, terms, latest)
        return replace(done, warnings=warnings)

    async def remove(
        self, name: str, command: RemoveSpendLimit, context: CommandContext
    ) -> SpendLimitDone:
        def refuse() -> None:
            raise unknown_limit(name)

        return await self._commit(name, context, Limit.remove, refuse)

    async def grant(self, _: str, command: SpendGrant, context: CommandContext) -> GrantDone:
        """Appends the grants, then reads the accounts again, and cuts any that was too large.

        Two replicas may grant the same dollars at once. The one whose record comes second sees
        the other's, so no compare-and-swap is needed.
        """
        spend, client = self.spend, (context.actor, command.lease_id)
        await spend.caught_up()
        context.check_deadline()
        entitled = {ask for ask in command.asks if ask.want and await self._may_have(ask, client)}
        await spend.counted(tuple(filter(None, map(self._limit_of, entitled))))
        await spend.settled()
        kept, more = dict[Ask, float](), dict[Ask, float]()
        for ask in command.asks:
            limit, has = self._limit_of(ask), spend.grants.of((ask.limit, ask.loop), client)
            keep = min(ask.keep, has or 0)
            if limit and ask in entitled:
                more[ask] = more_for(limit, spend.standing(limit, ask.loop, client), keep, ask.want)
            is_new_client = has is None and limit and self._is_shared_with(limit, context.actor)
            if more.get(ask) or keep != (has or 0) or is_new_client:
                kept[ask] = keep
        await self._append({a: keep + more.get(a, 0) for a, keep in kept.items()}, command, context)
        cut = {}
        for ask, dollars in more.items():
            limit = self._limit_of(ask)
            if dollars and limit and (free := spend.standing(limit, ask.loop).free) < 0:
                cut[ask] = kept[ask] + max(dollars + free, 0)
        await self._append(cut, command, context)
        limits = ((self._limit_of(ask), ask.loop) for ask in command.asks)
        standings = tuple(spend.standing(it, loop, client) for it, loop in limits if it)
        return GrantDone(changed=bool(kept), standings=standings, digest=spend.limits.digest)

    def _limit_of(self, ask: Ask) -> SpendLimit | None:
        limit = self.spend.limits.by_name.get(ask.limit)
        return limit if limit and limit.each_loop == bool(ask.loop) else None

    def _is_shared_with(self, limit: SpendLimit, actor: str) -> bool:
        """Each client of a limit makes the others' grants smaller, so a stranger is none."""
        fleet = self.journal.fleet
        sender = fleet.membership(actor, now())
        return not limit.each_loop and may_work_under(limit.select, fleet.teams, sender)

    async def _may_have(self, ask: Ask, client: Client) -> bool:
        """Only a client that runs a turn under a limit can hold a part of it back from others."""
        turn = ask.turn and self.turns.book.find(*ask.turn)
        if not turn or (turn.first.actor, turn.latest.lease_id) != client:
            return False
        loop = turn.last.subject
        limits = await self.spend.covering(loop, turn.latest.version, self.spend.limits)
        return any(limit.account(loop) == (ask.limit, ask.loop) for limit in limits)

    async def _append(
        self, amounts: dict[Ask, float], command: SpendGrant, context: CommandContext
    ) -> None:
        if amounts:
            grants = tuple(Grant(limit=a.limit, loop=a.loop, dollars=n) for a, n in amounts.items())
            event = LeaseGranted(serial=command.serial, grants=grants)
            sequence = await append_turn(self.turns, command.lease_id, event, context)
            await self.turns.tail.reached(sequence)
            await self.spend.settled()

    async def _commit(
        self, name: str, context: CommandContext, decide: Decide, create: Create
    ) -> SpendLimitDone:
        await self.marks.before_a_change_of(name)
        aggregate = f"spend_limit.{name}"
        made = await self.writer.transact(aggregate, context, decide, create)
        record = made or self.journal.replayed[aggregate].latest
        before = record.data
        if made:
            replayed, version = self.journal.replayed.get(aggregate), made.version - 1
            before = (
                version and replayed and (await self.journal.past.record_at(replayed, version)).data
            )
        await self.spend.settled()  # which begins to count what was spent before
        return SpendLimitDone(
            changed=made is not None,
            name=name,
            version=record.version,
            terms=_in_force(record.data),
            before=_in_force(before),
            digest=self.spend.limits.digest,
        )


def _in_force(event: object) -> SpendTerms | None:
    return recast(event, SpendTerms) if isinstance(event, SpendLimitSet) else None
