"""Words the health of models."""

from collections.abc import Iterable, Sequence

from ..domain.failover import faults_text
from ..events.errors import counted
from ..events.health import ModelReport
from ..events.turn import Failure
from ..events.value import Value
from .layout import Caution, Cell, Columns, Link, Said, State, Table, table
from .values import failure_text, percent, seconds


class Probed(Value, frozen=True, omit_defaults=False):
    """The result of one test request to a model."""

    alias: str | None
    provider: str
    name: str
    base_url: str
    ok: bool
    failure: Failure | None
    not_sent: str | None  # why the request was not sent, such as a missing key
    seconds: float


def health(reports: Sequence[ModelReport]) -> Said:
    yield from (Caution(text) for text in map(trouble, reports) if text)
    yield table(_HEALTH, reports)


def trouble(report: ModelReport) -> Cell:
    what = problem_of(report)
    return what and [Link("definition", report.definition), f": {what}"]


def problem_of(report: ModelReport) -> str | None:
    """Says what is wrong with a model, or returns None.

    A model's state is `well` until there is cause for a failover, which a bad key never gives. So
    this also tells of a well model if half its requests fail, or if they hang and none succeeds.
    """
    failed, model = sum(report.failures.values()), _named(report)
    if report.detail:
        return report.detail
    if failed and 2 * failed >= report.requests:
        counts = f"{failed:,} of {report.requests:,} in the last minute"
        return f"Requests to {model} have failed: {counts} ({faults_text(report.failures)})."
    if report.silent and failed >= report.requests:
        return f"{model} is silent: no answer has come to {counted(report.silent, 'request')}."
    return None


def probes(probed: Iterable[Probed]) -> Table:
    def result(each: Probed) -> str:
        if each.not_sent:
            return f"not sent: {each.not_sent}"
        return f"failed: {failure_text(each.failure)}" if each.failure else "ok"

    rows = [(_named(each), seconds(each.seconds), result(each)) for each in probed]
    return Table(("Model", "Took", "Result"), rows)


def _named(model: ModelReport | Probed) -> str:
    return f"{model.alias} ({model.name})" if model.alias else f"{model.provider}/{model.name}"


def _state(report: ModelReport) -> Cell:
    is_unused = report.state == "well" and not (report.requests or report.silent)
    return State("unused" if is_unused else report.state)


def _error_rate(report: ModelReport) -> Cell:
    failed = sum(report.failures.values())
    return percent(min(failed / report.requests, 1), 0) if report.requests else None


def _latency(report: ModelReport) -> Cell:
    mean, slowest = report.latency, report.slowest or 0
    return f"{seconds(mean)}, at most {slowest:.2f}" if mean else None


_HEALTH: Columns[ModelReport] = {
    "Definition": lambda report: report.definition,
    "Model": _named,
    "State": _state,
    "Requests": lambda report: report.requests,
    "Error rate": _error_rate,
    "Failures": lambda report: faults_text(report.failures) or None,
    "First token": _latency,
    "Silent": lambda report: report.silent,
    "Failover": lambda report: report.override and Link("override", report.override),
}
