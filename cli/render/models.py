"""Puts the health of models into words."""

from collections.abc import Sequence
from operator import attrgetter

from ...events.health import ModelReport
from ...events.turn import Failure
from ...events.value import Value
from .output import print_json, print_table, say


class Probed(Value, frozen=True, omit_defaults=False):
    alias: str | None
    provider: str
    name: str
    base_url: str
    ok: bool
    failure: Failure | None
    not_sent: str | None  # why, as for lack of a key
    seconds: float


def print_models(as_json: bool, reports: Sequence[ModelReport], redraw: bool = False) -> None:
    if as_json:
        print_json({"ok": True, "models": reports})
        return
    if redraw:
        from rich.console import Console

        Console().clear()

    def row(report: ModelReport) -> Sequence[object]:
        failures = ", ".join(f"{count:,} {kind}" for kind, count in report.failures.items())
        latency = (
            f"{report.latency:.2f} s, at most {report.slowest or 0:.2f}" if report.latency else "-"
        )
        counts = f"{report.requests:,}", failures or "-", latency, report.silent
        return report.definition, _named(report), report.state, *counts

    header = "DEFINITION", "MODEL", "STATE", "REQUESTS", "FAILURES", "LATENCY", "SILENT"
    print_table(header, map(row, reports))
    for r in filter(attrgetter("detail"), reports):
        failover = f" (the failover {r.override})" if r.override else ""
        say(f"{r.definition}, {r.alias or r.name}: {r.detail}{failover}")


def print_probes(as_json: bool, probed: Sequence[Probed]) -> None:
    if as_json:
        print_json({"ok": all(each.ok for each in probed), "models": probed})
        return

    def result(each: Probed) -> str:
        if each.not_sent:
            return f"not sent: {each.not_sent}"
        return f"failed: {failure_text(each.failure)}" if each.failure else "ok"

    rows = ((_named(each), f"{each.seconds:.2f} s", result(each)) for each in probed)
    print_table(("MODEL", "TOOK", "RESULT"), rows)


def failure_text(failure: Failure) -> str:
    return f"{failure.kind} {failure.status}" if failure.status else failure.kind


def _named(model: ModelReport | Probed) -> str:
    return f"{model.alias} ({model.name})" if model.alias else f"{model.provider}/{model.name}"
