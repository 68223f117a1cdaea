"""A run as OpenTelemetry spans: one for each turn, with a child for each request.

No span holds a prompt, an answer or an error's text, since that may quote either.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from ...domain.tokens import Tokens
from ...events.model import NO_MODEL
from ...events.spend import Spend
from ...events.turn import Failure
from .reporter import TIMEOUT
from .request import Request
from .trace import Trace
from .turn import Turn

# The providers that the GenAI conventions name otherwise than we do.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_PORTS = {"http": 80, "https": 443}


class Spans(Trace):
    def __init__(self) -> None:
        self._tracer = _tracer_of(trace.get_tracer_provider())
        self._caller = trace.get_current_span()
        if isinstance(self._caller, _PresentSpan):  # a run within a run
            self._caller = trace.NonRecordingSpan(self._caller.get_span_context())
        # It begins now, since the turn's first record holds the trace's id.
        self.present = self._tracer.start_span("turn")
        if trace_id := self.present.get_span_context().trace_id:  # 0 from a disabled SDK
            self.id = trace.format_trace_id(trace_id)
        self._turns: dict[Turn, Span] = {}
        self._requests: dict[Request, Span] = {}
        self._has_begun = False

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            with _within(trace.set_span_in_context(_PresentSpan(self))):
                yield
        except BaseException as error:
            if not self._has_begun:
                _end(self.present, getattr(error, "kind", type(error).__name__), {})
            raise

    def turn_began(self, turn: Turn, handed_over: bool) -> None:
        if self._has_begun:
            parent = self._caller if self._caller.get_span_context().is_valid else self.present
            before = Link(self.present.get_span_context())
            self.present = self._tracer.start_span("turn", _under(parent), links=[before])
        self._has_begun, self._turns[turn], handle = True, self.present, turn.handle
        self.present.update_name(f"turn {handle.definition.name}")
        self.present.set_attributes(
            _ours(
                loop=handle.id,
                turn=turn.id,
                version=turn.version,
                mode=turn.mode,
                definition=handle.definition.name,
                revision=handle.definition.revision,
                model=turn.model and turn.model.name,
                effort=turn.effort,
                continues=turn.continues,
                fallback=turn.fallback,
                handover=handed_over or None,
                diverted_by=handle.diverted_by and handle.diverted_by.record,
            )
        )

    def turn_ended(self, turn: Turn) -> None:
        for request in [request for request in self._requests.copy() if request.turn is turn]:
            self.request_ended(request, False, None)
        end = turn.end
        attributes = _ours(outcome=end.outcome, stale=turn.stale) | _cost(turn.meter.total)
        _end(self._turns.pop(turn), end.failure.kind if end.failure else None, attributes)

    def request_began(self, request: Request) -> None:
        if (parent := self._turns.get(request.turn)) is None:
            return
        model, asker = request.turn.model or NO_MODEL, trace.get_current_span().get_span_context()
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider),
            "gen_ai.request.model": model.name,
        }
        # Through the gateway, a run's requests may each come from a trace of their own.
        is_foreign = asker.is_valid and asker.trace_id != parent.get_span_context().trace_id
        self._requests[request] = self._tracer.start_span(
            f"chat {model.name}",
            _under(parent),
            SpanKind.CLIENT,
            attributes,
            [Link(asker)] * is_foreign,
        )

    def request_ended(self, request: Request, succeeded: bool, failure: Failure | None) -> None:
        if (span := self._requests.pop(request, None)) is None:
            return
        if not (succeeded or failure) and request.sent.is_late:
            failure = TIMEOUT
        charge, answered_at = request.cost.charge, request.answered_at
        server, tokens = urlsplit(request.url), Tokens.of(request.cost.usage)
        attributes = {
            "server.address": server.hostname,
            "server.port": server.port or _PORTS.get(server.scheme),
            "gen_ai.request.stream": request.streamed or None,
            "gen_ai.response.model": request.cost.served_model,
            "gen_ai.response.time_to_first_chunk": answered_at and answered_at - request.began,
            "gen_ai.usage.input_tokens": charge and charge.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": charge and charge.cached_input_tokens,
            "gen_ai.usage.cache_creation.input_tokens": round(tokens.cache_write) or None,
            "gen_ai.usage.output_tokens": charge and charge.output_tokens,
            "gen_ai.usage.reasoning.output_tokens": round(tokens.reasoning) or None,
            "http.response.status_code": failure and failure.status,
            "loopsteer.cancelled": not (succeeded or failure) or None,
        }
        _end(span, failure.kind if failure else None, _known(attributes) | _cost(charge))


class _PresentSpan(trace.NonRecordingSpan):
    """Stands for the span of whichever turn a run is in, since a context cannot be changed."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans

    def __getattribute__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_spans").present, name)


def from_headers(headers: Mapping[str, str]) -> AbstractContextManager[None]:
    return _within(propagate.extract(headers))


@contextmanager
def _within(inner: context.Context) -> Iterator[None]:
    """Unlike `detach`, this logs no error if a generator leaves the block in another task."""
    outer = context.get_current()
    context.attach(inner)
    try:
        yield
    finally:
        if context.get_current() is inner:
            context.attach(outer)


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("loopsteer")


def _under(parent: Span) -> context.Context:
    return trace.set_span_in_context(parent)


def _end(span: Span, error: str | None, attributes: Mapping[str, Any]) -> None:
    span.set_attributes(attributes)
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end()


def _cost(spend: Spend | None) -> dict[str, Any]:
    return _ours(cost=spend.known_cost, estimated=bool(spend.estimated)) if spend else {}


def _ours(**attributes: Any) -> dict[str, Any]:
    return _known({f"loopsteer.{name}": value for name, value in attributes.items()})


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
