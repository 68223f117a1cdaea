"""A canary without a server: made-up turns go through the service's fold and the guard's rule.

`python -m tests.harness.canaries 100 500 2000` prints the table in docs/rollouts.md.
"""

import itertools
import random
import sys
from datetime import timedelta

from msgspec.structs import replace

from loopsteer.domain.binding import define
from loopsteer.domain.guard import decide
from loopsteer.events.guard import Guard
from loopsteer.events.loop import Revision
from loopsteer.events.rollout import DefinedWithRollout, Share
from loopsteer.events.score import Scored
from loopsteer.events.turn import TurnEnded
from loopsteer.projections.live.canary import Canary
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

WATCH = {"failures": 0.1, "cost": 0.25, "seconds": 0.25, "score:helpful": 0.05}


class Trial:
    """Revision 2 as a canary beside revision 1."""

    def __init__(self, guard=None, old=ASSISTANT, new=ASSISTANT, **share):
        self.world = world = World(old)
        bound, share = define(replace(new, guard=guard)).definition, {"percent": 10} | share
        world.journal(
            old.name, DefinedWithRollout(definition=bound, rollout=Share(base=1, **share))
        )
        self.canary = Canary(world.fleet.rollout(old.name), world.fleet.revisions(old.name))
        self._revisions = {n: Revision(name=old.name, revision=n) for n in (1, 2)}
        self._ids = itertools.count()

    def turn(self, loop, revision, failed=False, seconds=1.0, ago=0, helpful=None, **fields):
        started_at = self.canary.since - timedelta(seconds=ago)
        fields = {"turn": f"t{next(self._ids)}", "outcome": "failed" if failed else "done"} | fields
        turn = TurnEnded(
            definition=self._revisions[revision],
            started_at=started_at,
            ended_at=started_at + timedelta(seconds=seconds),
            expires_at=started_at,
            version=1,
            record_hash="",
            lease=30,
            stale=False,
            **fields,
        )
        self.canary.add_turn(loop, turn)
        if helpful is not None:
            self.score(loop, turn, helpful=helpful)
        return turn

    def turns(self, revision, loops, each=1, **fields):
        for number, _ in itertools.product(range(loops), range(each)):
            self.turn(f"{revision}-{number}", revision, **fields)

    def score(self, loop, turn, position=None, **scores):
        given = {"definition": turn.definition, "started_at": turn.started_at, "scores": scores}
        scored = Scored(turn=turn.turn, run=turn.run_id, **given)
        self.canary.add_scores(loop, position or next(self._ids), scored)

    def measure(self, name):
        return next(it for it in self.canary.comparison.measures if it.name == name)

    def decision(self, after=0):
        return decide(self.canary.comparison, self.canary.since + timedelta(seconds=after))


class Loop:
    """One with habits of its own. On average 5% of its turns fail, and 80% get a thumbs up."""

    def __init__(self, dice, name, revision, failures=0.05, cost=1.0, helpful=0.8):
        self.dice, self.name, self.revision = dice, name, revision
        self.failures = dice.betavariate(10 * failures, 10 * (1 - failures)) if failures < 1 else 1
        self.helpful = dice.betavariate(10 * helpful, 10 * (1 - helpful))
        self.size = dice.lognormvariate(0, 0.5)
        self.price = 0.01 * cost

    def take_turn(self, trial):
        dice, size = self.dice, self.size * self.dice.lognormvariate(0, 0.5)
        failed, helpful = dice.random() < self.failures, float(dice.random() < self.helpful)
        trial.turn(self.name, self.revision, failed, size, helpful=helpful, cost=size * self.price)


def simulate(seed, loops, turns, watch=WATCH, percent=10, steps=(), **worse):
    """Looks after every turn. Returns the first decision, and the turns a loop that it took."""
    dice, trial = (
        random.Random(seed),
        Trial(Guard(watch=watch, steps=steps, hold=0), percent=percent),
    )
    fleet = [
        Loop(dice, f"l{n}", 2, **worse) if dice.random() < percent / 100 else Loop(dice, f"l{n}", 1)
        for n in range(loops)
    ]
    for done in range(1, turns + 1):
        for loop in dice.sample(fleet, loops):
            loop.take_turn(trial)
            if decision := trial.decision():
                return decision, done
    return None, None


def main():
    cases = {
        "Every turn fails": {"failures": 1},
        "25% of turns fail": {"failures": 0.25},
        "10% of turns fail": {"failures": 0.1},
        "It costs twice as much": {"cost": 2},
        "60% give a thumbs up": {"helpful": 0.6},
        "It is as good, and only failures are watched": {
            "steps": (10,),
            "watch": {"failures": 0.1},
        },
        "It is as good, and all four are watched": {"steps": (10,)},
    }
    for name, case in cases.items():
        cells = []
        for loops in map(int, sys.argv[1:]):
            took = sorted(
                filter(None, (simulate(seed, loops, 10, **case)[1] for seed in range(20)))
            )
            cells.append(str(took[17]) if len(took) >= 18 else f"({len(took)} of 20)")
        print("|", " | ".join((name, *cells)), "|", flush=True)


if __name__ == "__main__":
    main()
