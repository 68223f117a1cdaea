"""The aggregate, a replay of its records, the projection and a plain model always agree."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from loopsteer.client import ChangeError
from loopsteer.domain.loop import Loop
from loopsteer.domain.override import Override
from loopsteer.events import EFFORTS, OverrideSet
from loopsteer.events.commands import Start, WireItem
from loopsteer.events.loop import Basis, Setting
from loopsteer.events.override import Parts, Select
from loopsteer.events.value import fields_of, now
from loopsteer.projections import Verifier
from tests.harness import override_model as model
from tests.harness.samples import ASSISTANT
from tests.harness.world import World, replayed

LOOPS, OVERRIDES, ENVS = (
    st.sampled_from("ab"),
    st.sampled_from("xyz"),
    st.sampled_from(["prod", "dev"]),
)
MODES, ALIASES = st.sampled_from([*model.MODES, "nope"]), st.sampled_from([*model.SUPPORTS, "nope"])
ITEMS = st.one_of(
    st.tuples(st.just("mode"), MODES),
    st.tuples(st.just("model"), ALIASES),
    st.tuples(st.just("effort"), st.sampled_from(EFFORTS)),
)
FIRST = ("work", "balanced", "medium")


def state_of(loop):
    return loop.version, loop.status, fields_of(loop.basis, Basis), fields_of(loop.setting, Setting)


class Steering(RuleBasedStateMachine):
    @initialize()
    def begin(self):
        self.world, self.active = World(ASSISTANT), {}
        self.own, self.env = {"a": FIRST, "b": FIRST}, {"a": "prod", "b": "dev"}
        self.stopped = set()
        for name, env in self.env.items():
            self.world.start(name, labels={"env": env})

    @rule(name=LOOPS, batch=st.lists(ITEMS, min_size=1, max_size=3))
    def change(self, name, batch):
        expected = None if name in self.stopped else model.changed(self.own[name], batch)
        chosen = {*self.world.loops[name].setting.chosen}
        try:
            event = self.world.change(*(WireItem(**{k: v}).item for k, v in batch), name=name)
        except ChangeError:
            assert expected is None
            assert self.world.commit(name) is None
        else:
            assert expected is not None
            gives_up = "mode" in dict(batch) and chosen - dict(batch).keys()
            assert (event is None) == (expected == self.own[name] and not gives_up)
            self.own[name] = expected

    @rule(name=LOOPS, env=ENVS)
    def relabel_or_restart(self, name, env):
        if name in self.stopped:
            self.world.loops[name].restart(
                self.world.fleet, Start(definition="assistant", labels={"env": env})
            )
            self.world.commit(name)
            self.stopped.remove(name)
            self.own[name] = FIRST
        else:
            self.world.redefine(name, labels={"env": env})
        self.env[name] = env

    @rule(name=LOOPS)
    def stop(self, name):
        self.world.loops[name].stop(self.world.fleet)
        self.world.commit(name)
        self.world.loops[name].finish_stopping(open_turns=0)
        self.world.commit(name)
        self.stopped.add(name)

    @rule(
        name=OVERRIDES,
        env=st.none() | ENVS,
        parts=st.lists(ITEMS, min_size=1, max_size=2).map(lambda items: Parts(**dict(items))),
        when_model=st.sampled_from([None, *model.SUPPORTS]),
    )
    def override(self, name, env, parts, when_model):
        select = Select(all=True, labels={"env": env} if env else {})
        when_model = when_model if parts.model else None
        terms = OverrideSet(select=select, set=parts, when_model=when_model)
        self.world.journal(name, Override.declare(name, terms, now()).decided())
        self.active.pop(name, None)
        self.active[name] = {
            "env": env,
            "when_model": when_model,
            "mode": parts.mode,
            "model": parts.model,
            "effort": parts.effort,
        }
        self.world.sweep()

    @rule(name=OVERRIDES)
    def revert(self, name):
        if self.active.pop(name, None):
            override = replayed(Override, self.world.records[f"override.{name}"])
            override.revert()
            self.world.journal(name, override.decided())
            self.world.sweep()

    @invariant()
    def all_agree(self):
        for name, loop in self.world.loops.items():
            records, handle = self.world.records[f"loop.{name}"], self.world.handles[name]
            assert state_of(replayed(Loop, records)) == state_of(loop)
            assert (handle.version, handle.status, handle.model) == (
                loop.version,
                loop.status,
                loop.setting.model,
            )
            active = {} if name in self.stopped else self.active
            found = handle.mode, handle.model_alias, handle.effort, handle.overrides
            assert found == model.effective(self.own[name], self.env[name], active)
            assert handle.model == ASSISTANT.models[handle.model_alias].at_effort(handle.effort)

    def teardown(self):
        verifier = Verifier()
        for position, line in enumerate(getattr(self, "world", World()).lines, 1):
            verifier.add(position, line)


TestSteering = Steering.TestCase
TestSteering.settings = settings(max_examples=100, stateful_step_count=40)
