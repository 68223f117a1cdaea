"""Which loops a failover diverts, and to what."""

import pytest
from msgspec.structs import replace

from loopsteer.client import ChangeModel
from loopsteer.domain import Limits
from loopsteer.domain.diversion import diverted
from loopsteer.events.catalog import RuntimeChoice
from loopsteer.events.override import Evidence, FailoverSet, OverrideSet, Parts, Select
from loopsteer.events.record import digest
from loopsteer.projections.live.failovers import FailoverHistory
from tests.harness.samples import BACKUP, BALANCED, GATEWAY, WITH_FALLBACKS, WORKER
from tests.harness.world import World

EVIDENCE = Evidence(requests=5, faults=5, kinds={}, loops=5, clients=1, window=1)


class Outage(World):
    def __init__(self, definition=WITH_FALLBACKS):
        super().__init__(definition)
        self.name, self.failovers = definition.name, FailoverHistory()

    def fail_over(self, model="balanced", to="backup", **select):
        select = Select(**{"definition": self.name, "revisions": (1,)} | select)
        terms = FailoverSet(select=select, set=Parts(model=to), when_model=model, evidence=EVIDENCE)
        self.journal(model, terms)
        record = self.records[f"override.{model}"][-1]
        self.failovers.add(len(self.lines), record, digest(self.lines[-1]), self.fleet)

    def override(self, mode=None, model=None, **terms):
        parts = Parts(mode=mode, model=model)
        self.journal("mine", OverrideSet(select=Select(all=True), set=parts, **terms))
        self.sweep()

    def handle(self, new_run=None):
        return diverted(self.handles["a"], self.failovers.now, new_run)

    def aliases(self):
        """The loop's model, and then its fallbacks."""
        return [each.model_alias for each in (self.handle(), *self.handle().fallbacks)]


@pytest.fixture
def outage():
    outage = Outage()
    outage.start()
    return outage


@pytest.mark.parametrize(
    "own", ["balanced", replace(BALANCED, limits=Limits())], ids=["by alias", "by descriptor"]
)
def test_a_diverted_loop_has_its_own_model_as_a_last_fallback_and_no_new_record(outage, own):
    outage.change(ChangeModel(own))
    records = len(outage.records["loop.a"])
    outage.fail_over()
    outage.sweep()
    assert outage.aliases() == ["backup", "fast", "balanced"]
    assert (outage.handle().failover, len(outage.records["loop.a"])) == ("balanced", records)


@pytest.mark.parametrize("select", [{"revisions": (2,)}, {"but": ("a",)}])
def test_another_revision_and_a_loop_on_trial_are_not_diverted(outage, select):
    outage.define(replace(WITH_FALLBACKS, system="Be brief."))
    outage.fail_over(**select)
    assert outage.handle() is outage.handles["a"]


@pytest.mark.parametrize(
    ("terms", "alias"),
    [
        ({"model": "balanced"}, "balanced"),
        ({"mode": "review"}, "backup"),
        ({"model": "fast", "when_model": "balanced"}, "fast"),
        ({"model": "fast", "when_model": "backup"}, "fast"),
        ({"model": "balanced", "when_model": "backup"}, "balanced"),
    ],
)
def test_a_persons_override_of_the_model_wins(outage, terms, alias):
    outage.fail_over()
    outage.override(**terms)
    assert outage.handle().model_alias == alias


def test_a_diverted_loop_gets_the_backups_own_fallbacks_and_follows_its_failover():
    chain = {"balanced": ("backup",), "backup": ("fast",)}
    outage = Outage(replace(WITH_FALLBACKS, fallbacks=chain))
    outage.start()
    assert outage.aliases() == ["balanced", "backup"]
    outage.fail_over()
    assert outage.aliases() == ["backup", "fast", "balanced"]
    outage.fail_over("backup", to="fast")
    assert outage.aliases() == ["fast", "balanced", "backup"]
    assert outage.handles["a"].diverted(outage.handle().diverted_by).model_alias == "fast"


def test_the_runtime_of_a_loop_from_a_catalog_follows():
    models = {"big": BALANCED, "spare": BACKUP}
    outage = Outage(replace(WORKER, models=models, fallbacks={"big": ("spare",)}))
    outage.publish("workers", [GATEWAY])
    outage.start(definition="worker", runtime=RuntimeChoice(catalog="workers"))
    outage.fail_over("big", to="spare")
    assert (outage.handle().runtime.target, outage.handle().runtime.effort) == (BACKUP, "low")


def test_the_way_back_is_a_share_of_new_runs(outage):
    outage.fail_over(percent=90)
    back = sum(outage.handle(f"t{n}").model_alias == "balanced" for n in range(1000))
    assert (70 < back < 130, outage.handle().model_alias) == (True, "backup")
