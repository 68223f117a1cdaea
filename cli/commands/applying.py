"""The steps of `apply`: warn, send, move the loops, and report."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...client import ChangeError, Handle, Steer
from ...client.controller import Options
from ...domain.drift import (
    Applied,
    Behind,
    Document,
    drifts,
    is_held,
    is_taken_back,
    loops_behind,
    outdated_in_use,
)
from ...domain.guard import first_step
from ...events.errors import LoopsteerError, counted
from ...events.proposal import ProposalReport
from ...events.replies import CatalogDone, DefinitionDone, SpendLimitDone, TeamsDone
from ...events.rollout import DefinitionReport
from ...wording import revisions as wording
from ...wording import teams as team_wording
from ...wording.layout import Caution, Paragraph
from ...wording.loops import failures
from ...wording.spend_limits import verdict
from ..arguments import Share
from ..fleet_file import FleetFile
from ..invocation import Invocation, exit_for, problems_of
from .applying_limits import Surroundings, likely_typos, limit_warnings, surroundings
from .moving import dry_move, move, running_loops
from .sending import revision_applied, send


@dataclass
class Applying:
    cli: Invocation
    fleet: FleetFile
    share: Share
    options: Options
    redefine: bool
    exit_code: bool

    def __post_init__(self) -> None:
        self.dry_run = self.options["dry_run"]
        self.has_share = bool(self.share.label) or self.share.percent is not None
        # --exit-code asks about all loops, or a running canary would hide the drift.
        self.rollout = self.share.options(self.redefine or (self.exit_code and not self.has_share))
        self.known: dict[str, DefinitionReport] = {}  # as they were before we sent anything
        self.around = Surroundings()
        self.warnings: list[str] = []
        self.applied: list[Applied] = []
        self.limits: list[SpendLimitDone] = []
        self.teams: TeamsDone | None = None
        self.proposals: list[ProposalReport] = []
        self.behind: Behind = {}
        self.failed: dict[str, LoopsteerError] = {}

    async def run(self) -> None:
        documents = [("definition", name) for name in self.fleet.definitions]
        documents += [("catalog", name) for name in self.fleet.catalogs]
        async with self.cli.connect() as steer:
            self.known = {report.name: report async for report in steer.definitions()}
            # --redefine moves loops as the files are sent, so list them first.
            loops = await running_loops(steer, documents if self.redefine else (), not self.dry_run)
            await self._warn(steer)
            await self._send(steer)
            latest = self._revisions_for_all()
            if not (self.redefine or self.has_share):
                loops = await running_loops(steer, outdated_in_use(latest, self.known), False)
            self.behind = loops_behind(loops, latest)
            if self.redefine and self.behind:
                await self._move(steer, loops, latest)
            if self.options["propose"] and not self.dry_run:
                self._report_proposals()
                return
            rollouts = await self._await_rollouts(steer)
        self._report([*rollouts, *(self.known[item.name] for item in self._held)])

    @property
    def _new(self) -> list[Applied]:
        return [it for it in self.applied if it.kind == "definition" and it.changed]

    @property
    def _unchanged(self) -> list[Applied]:
        return [it for it in self.applied if it.kind == "definition" and not it.changed]

    @property
    def _held(self) -> list[Applied]:
        """The unchanged definitions that keep their canary or their rollback."""
        return [it for it in self._unchanged if is_held(self.known.get(it.name))]

    @property
    def _stepped(self) -> list[Applied]:
        """The new revisions that their guard, and not this command, takes to the other loops."""
        later = [it for it in self._new if it.revision > 1 and not self.has_share]
        return [it for it in later if self._first_step(it)]

    def _first_step(self, item: Applied) -> float | None:
        return first_step(self.fleet.definitions[item.name][1])

    def _revisions_for_all(self) -> dict[Document, int]:
        left_alone = *self._held, *self._stepped
        return {(it.kind, it.name): it.revision for it in self.applied if it not in left_alone}

    async def _warn(self, steer: Steer) -> None:
        self.around = await surroundings(steer, self.fleet, {*self.known})
        self.warnings = [it async for it in likely_typos(steer, self.fleet, self.known)]
        self.warnings += limit_warnings(self.fleet, self.around)
        self.cli.say(*map(Caution, self.warnings))

    async def _send(self, steer: Steer) -> None:
        taken_back = [name for name, report in self.known.items() if is_taken_back(report)]
        compared = taken_back if self.exit_code else []
        async for name, done in send(steer, self.fleet, self.options, self.rollout):
            if done.proposal:
                self._note_proposal(done.proposal)
            elif isinstance(done, DefinitionDone | CatalogDone):
                item = await revision_applied(steer, name, done, self.fleet, compared)
                self.applied.append(item)
                self.cli.say(*wording.applied(item, self.dry_run))
            elif isinstance(done, SpendLimitDone):
                self.limits.append(done)
                self.cli.say(*verdict(done, self.dry_run))
            elif isinstance(done, TeamsDone):
                self.teams = done
                self.cli.say(*team_wording.teams_set(done, self.dry_run))
            if done.needs_approval:
                self.cli.say(team_wording.would_need_approval(done.needs_approval))

    async def _move(self, steer: Steer, loops: list[Handle], latest: dict[Document, int]) -> None:
        force = self.share.force
        if self.dry_run:
            self.failed = await dry_move(steer, self.behind, self.fleet, self.applied, force)
            return
        options: Options = {**self.options, "force": force}
        outdated = {loop.definition.name for loop in loops if self.behind.get(loop.id)}
        for item in self._unchanged:  # a new revision has begun its own rollout
            if item.name in outdated:
                done = await steer.rollout(item.name, item.revision, redefine=True, **options)
                if done.proposal:
                    self._note_proposal(done.proposal)
        if not options["propose"]:
            self.failed = await move(steer, latest, options)

    async def _await_rollouts(self, steer: Steer) -> list[DefinitionReport]:
        """Waits for the rollouts to a share of the loops, and notes the loops that refuse them."""
        if self.dry_run:
            return []
        names = [item.name for item in (self._new if self.has_share else self._stepped)]
        pages = [await steer.await_rollout(name) for name in names]
        if not (self.redefine and self.has_share):  # or `_move` has tried each loop already
            for name in names:
                async for refusal in steer.rollout_refusals(name):
                    self.failed[refusal.loop] = ChangeError.of(refusal)
        return [page.definition for page in pages if page]

    def _note_proposal(self, proposal: ProposalReport) -> None:
        self.proposals.append(proposal)
        self.cli.say(*team_wording.proposal(proposal))

    def _report_proposals(self) -> None:
        first = {"proposal": self.proposals[0]} if self.proposals else {}
        made = f"Made {counted(len(self.proposals), 'proposal')}."
        self.cli.answer(first | {"proposals": self.proposals}, made)

    def _report(self, rollouts: list[DefinitionReport]) -> None:
        moved = [loop for loop in self.behind if self.redefine and loop not in self.failed]
        missing = sorted(self.known.keys() - self.fleet.definitions) if self.exit_code else []
        missing_limits = [*self.around.limits] if self.exit_code else []
        ok = not (self.failed or missing or missing_limits or (self.exit_code and self._differs))
        fields = {
            "ok": ok,
            "applied": self.applied,
            "behind": [*self.behind],
            "moved": moved,
            "spend_limits": self.limits,
            "missing_spend_limits": missing_limits,
            "teams": self.teams,
            "warnings": self.warnings,
            "not_moved": problems_of(self.failed),
            "rollouts": rollouts,
            "missing": missing,
        }
        self.cli.answer(
            fields,
            *wording.rollouts_after_apply(rollouts),
            *self._about_shares(),
            *(f"definition {it} is in the journal, but in none of the files" for it in missing),
            *(f"spend limit {it} is set, but in none of the files" for it in missing_limits),
            *self._about_loops(len(moved)),
        )
        if not ok:
            raise exit_for(self.failed)

    @property
    def _differs(self) -> bool:
        """Whether the service has anything otherwise than the files declare it."""
        has_changed = any(done and done.changed for done in (*self.limits, self.teams))
        return has_changed or any(drifts(it, self.known.get(it.name)) for it in self.applied)

    def _about_shares(self) -> Iterator[str]:
        if self.has_share and not self._new:
            yield "No revision is new, so no share was set; `loopsteer rollout` changes a share."
        elif self.has_share and self.dry_run:
            percent = 100 if self.share.percent is None else self.share.percent
            whom = self.rollout["selector"] or "all"
            yield f"Each new revision would go to {percent:g}% of {whom}."
        for item in self._stepped:
            starts = f"{'would start' if self.dry_run else 'starts'} at {self._first_step(item):g}%"
            how = f"`loopsteer rollout {item.name}` shows how"
            yield f"{item.name} {starts}, and its guard widens it; {how}."

    def _about_loops(self, moved: int) -> Iterator[Paragraph]:
        if self.redefine and (moved or not self._stepped):
            yield f"{'Would move' if self.dry_run else 'Moved'} {counted(moved, 'loop')}."
        elif self.behind:
            left = counted(len(self.behind), "running loop")
            yield f"Left {left} on older revisions; --redefine moves them."
        yield from failures("move", self.failed)
