"""The records of failovers, folded into incidents."""

from msgspec.structs import replace

from loopsteer.events.override import FAILOVER, FailoverSet, OverrideReverted, Parts, Select
from loopsteer.wording import incidents as wording
from loopsteer.wording.values import duration
from tests.unit.test_diversion import EVIDENCE, Outage


class Log(Outage):
    def write(self, event=FailoverSet, name="f", actor=FAILOVER, model="balanced", **evidence):
        terms = event(
            select=Select(definition=self.name, revisions=(1,)),
            set=Parts(model="fast"),
            when_model=model,
            evidence=replace(EVIDENCE, **evidence),
        )
        self.journal(name, terms)
        record = replace(self.records[f"override.{name}"][-1], actor=actor)
        self.failovers.add(len(self.lines), record, "", self.fleet)

    @property
    def incidents(self):
        return [*self.failovers.incidents.by_id.values()]


def test_trials_and_relapses_are_one_incident_and_an_outage_after_the_return_is_another():
    log = Log()
    log.write()
    log.write(step="one loop")
    log.write(relapses=1)
    log.write(actor="ana", relapses=1)
    assert wording.state(*log.incidents) == "down"
    log.write(OverrideReverted, relapses=1)
    log.write(relapses=2)
    log.write(OverrideReverted, actor="ana")
    first, second = log.incidents
    kinds = ["moved", "tried", "relapsed", "kept", "returned"]
    assert [step.kind for step in first.steps] == kinds
    assert (wording.state(first), wording.state(second)) == ("recovered", "ended")


def test_a_models_incident_lasts_until_the_last_of_its_failovers_ends():
    log = Log()
    log.write(name="one")
    log.write(name="two")
    log.write(name="other", model="backup")
    log.write(OverrideReverted, name="one")
    large, spare = log.incidents
    assert (large.failovers, large.ended_at, spare.model) == (("one", "two"), None, "spare")
    log.write(OverrideReverted, name="two")
    assert [bool(it.ended_at) for it in log.incidents] == [True, False]


def test_a_long_incident_keeps_its_first_step_and_its_latest():
    log = Log()
    for relapses in range(130):
        log.write(relapses=relapses)
    [incident] = log.incidents
    assert [step.evidence.relapses for step in incident.steps] == [0, *range(31, 130)]
    assert incident.left_out == 30


def test_a_duration_has_its_two_largest_units():
    spans = 0.2, 42, 303, 7200, 7859, 3 * 86400 + 59
    assert [*map(duration, spans)] == ["0 s", "42 s", "5 min 3 s", "2 h", "2 h 10 min", "3 d"]


def test_a_record_that_only_takes_in_a_new_revision_is_no_step():
    log = Log()
    for step in "held", "held", "one loop", "10%", "10%":
        log.write(step=step)
    assert [step.kind for step in log.incidents[0].steps] == ["moved", "tried", "tried"]


def test_the_oldest_incidents_that_are_over_are_dropped(monkeypatch):
    monkeypatch.setattr("loopsteer.projections.live.incidents.KEPT", 3)
    log = Log()
    log.write(name="lasting", model="backup")
    for relapses in range(5):
        log.write(relapses=relapses)
        log.write(OverrideReverted, relapses=relapses)
    kept = [(it.model, it.steps[0].evidence.relapses) for it in log.incidents]
    assert kept == [("spare", 0), ("large", 3), ("large", 4)]
