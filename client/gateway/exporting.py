"""A gateway has no program around it to set OpenTelemetry up, so it goes by the OTEL_ variables."""

import logging
from importlib.metadata import entry_points

from ...transport.environment import variable
from ..turns.tracing import is_set_up

log = logging.getLogger("loopsteer")


def export_spans() -> None:
    """Loads nothing unless the variables name a collector or an exporter."""
    names = variable("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if names == "none" or is_set_up():
        return
    otlp = "otlp_proto_grpc" if _otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
    wanted = {otlp if name == "otlp" else name for name in map(str.strip, names.split(","))}
    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := ", ".join(wanted - installed.names):
        remedy = "the extra `otel` has OTLP over HTTP"
        log.warning("no spans are sent, since the exporter %s is missing; %s", missing, remedy)
        return
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "loopsteer-gateway"}))
    provider = TracerProvider(resource=resource)  # which sends what is left as the process exits
    for name in wanted:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    trace.set_tracer_provider(provider)


def _otlp(setting: str) -> str:
    prefix = "OTEL_EXPORTER_OTLP"
    return variable(f"{prefix}_TRACES_{setting}") or variable(f"{prefix}_{setting}")
