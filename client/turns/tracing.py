"""Finds out whether the program has set up OpenTelemetry, and loads none of it if not."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from .trace import Trace

_NO_TRACE = Trace()


def new_trace() -> Trace:
    if not is_set_up():
        return _NO_TRACE
    from .spans import Spans

    return Spans()


def continuing(headers: Mapping[str, str]) -> AbstractContextManager[None]:
    """A run that begins in this block joins the trace that an HTTP request names."""
    if not is_set_up():
        return nullcontext()
    from .spans import from_headers

    return from_headers(headers)


def is_set_up() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    idle = trace.ProxyTracerProvider, trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), idle)
