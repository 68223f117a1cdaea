"""Reads an answer in each of the three APIs, whole or event by event."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import msgspec

from ...domain.estimates import length_of
from ...domain.prices import TERMS
from ...events.turn import Failure
from . import failures
from .vendors import Api

Json = dict[str, Any]

MALFORMED = (ValueError, AttributeError, TypeError)

_NO_ANSWER = Failure(kind="server")
_NAMED_CALLS = ("function_call", "custom_tool_call")
_CALLS_FOR_THE_CALLER = (
    *_NAMED_CALLS,
    *("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "tool_search_call"),
)
_ANTHROPIC_OUTPUT = "text", "thinking", "partial_json", "input"
_BROKE_OFF = ("error", "insufficient_system_resource")  # finish reasons of Mistral and DeepSeek


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    extra_content: Any = None  # holds Gemini's thought signature


class Answer(ABC):
    def __init__(self) -> None:
        self.begun = False  # the first token has come
        self.finished = False  # the model has stopped
        self.ended = False  # the stream's last event has come
        self.failure: Failure | None = None
        self.served_model: str | None = None
        self.stored_as: str | None = None  # the id under which the provider keeps it
        self.calls: list[ToolCall] = []
        self.thought = ""
        self.seals: list[str] = []  # signed reasoning and ids, which only this model accepts
        self.usage: Json = {}  # as reported, with terms such as the service tier
        self.usage_is_final = False
        self.length = 0  # of the output so far, to estimate unreported tokens
        self._is_answer = False  # it has content, or a normal reason for having none

    def take_response(self, status: int, content: bytes) -> Failure | None:
        if not 200 <= status < 300:
            return failures.of_response(status, content)
        try:
            said = parsed(content)
            if isinstance(said, dict):
                self._take_whole(said)
            if not self._is_answer and (isinstance(said, list) or said.get("code")):
                self.failure = failures.of_error_in_success(said)
        except MALFORMED:
            return self.failure or _NO_ANSWER
        self.take_end()
        return self.failure

    def take_event(self, event: Json) -> bool:
        """Reads one event. True if it shows progress, which keep-alives and failures do not."""
        calls = self.named_calls
        has_output = self._take_event(event)
        if self.ended:
            self.take_end()
        if self.failure:
            self.finished = False
            return False
        self.begun |= has_output
        return has_output or self.named_calls > calls

    def take_end(self) -> None:
        """Notes that no more will come, which is a failure if there has been no answer."""
        if not (self.failure or self._is_answer):
            self.failure = _NO_ANSWER
        self.ended, self.finished = True, not self.failure

    @abstractmethod
    def _take_whole(self, said: Json) -> None: ...

    @abstractmethod
    def _take_event(self, event: Json) -> bool:
        """True if the event holds a token, or ends an item or the answer."""

    @property
    def named_calls(self) -> int:
        return len([call for call in self.calls if call.name]) if self.calls else 0

    def _take_envelope(self, said: Json) -> None:
        if isinstance(model := said.get("model"), str) and model:
            self.served_model = model[:256]
        if usage := said.get("usage"):
            self.usage |= {name: value for name, value in usage.items() if value is not None}
            self.usage_is_final = True
        for term in TERMS:
            if said.get(term):
                self.usage[term] = said[term]
        is_error = said.get("error") or "error" in (said.get("type"), said.get("object"))
        if not self.failure and (is_error or said.get("status") == "failed"):
            self.failure = failures.of_error_in_success(said)


class _Chat(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._by_place: dict[object, ToolCall] = {}
        self._has_text = False

    def _take_whole(self, said: Json) -> None:
        self._take_event(said)
        self._is_answer &= any(choice.get("message") for choice in said.get("choices") or ())
        self.usage_is_final = bool(said.get("usage"))

    def _take_event(self, event: Json) -> bool:
        self._take_envelope(event)
        has_output = sum(map(self._take_choice, event.get("choices") or ())) > 0
        self._is_answer |= has_output
        if has_output and not self.finished:  # some servers report usage in each chunk
            self.usage_is_final = False
        return has_output

    def _take_choice(self, choice: Json) -> bool:
        self._take_envelope(choice)
        part = choice.get("delta") or choice.get("message") or {}
        if isinstance(text := part.get("reasoning_content") or part.get("reasoning"), str):
            self.thought += text
            self.length += length_of(text)
        self.length += length_of(part.get("content") or part.get("refusal"))
        self.seals += sealed_details(part)
        for call in part.get("tool_calls") or ():
            self._take_call((choice.get("index"), call.get("index")), call)
        if call := part.get("function_call"):
            self._take_call(choice.get("index"), {"function": call})
        self._has_text |= bool(part.get("content"))
        reason = choice.get("finish_reason")
        if reason in _BROKE_OFF and not self._has_text:
            self.failure = self.failure or _NO_ANSWER
        self.finished |= bool(reason)
        return bool(reason) or any(value for name, value in part.items() if name != "role")

    def _take_call(self, place: object, part: Json) -> None:
        call, id = self._by_place.get(place), part.get("id")
        function = part.get("function") or part.get("custom") or {}
        name = function.get("name")
        self.length += length_of(function.get("arguments") or function.get("input"))
        # Some servers give every call the same index, or none.
        if call is None or (name and call.name and (name != call.name or id != call.id)):
            self.calls.append(call := ToolCall())
            self._by_place[place] = call
        call.id, call.name = id or call.id, name or call.name
        if extra := part.get("extra_content"):
            call.extra_content = extra
            self.seals.append(signature_in(extra))


class _Responses(Answer):
    def _take_whole(self, said: Json) -> None:
        self._take_state(said)
        # A request with `background` is answered at once, and its output is fetched later.
        self._is_answer |= bool(self.stored_as) and said.get("status") in ("queued", "in_progress")

    def _take_state(self, response: Json) -> None:
        self._take_envelope(response)
        self.stored_as = response.get("id")
        for item in (output := response.get("output")) or ():
            self._take_item(item)
        has_stopped = response.get("status") in ("completed", "incomplete")
        if not self.usage_is_final:
            self.length = max(self.length, length_of(output))
        self._is_answer |= bool(output) or (output == [] and has_stopped)

    def _take_event(self, event: Json) -> bool:
        kind = event.get("type", "")
        self._take_envelope(event)
        if item := event.get("item"):
            self._take_item(item)
        if response := event.get("response"):
            self._take_state(response)
        if kind == "response.failed":
            self.failure = self.failure or _NO_ANSWER
        self.ended = kind in ("response.completed", "response.incomplete")
        self.length += length_of(event.get("delta"))
        has_output = bool(event.get("delta")) or kind.endswith(".done")
        self._is_answer |= has_output
        return has_output or self.ended

    def _take_item(self, item: Json) -> None:
        self.seals += filter(None, [item.get("id")])
        if (kind := item.get("type", "")) in _CALLS_FOR_THE_CALLER:
            unnamed = "" if kind in _NAMED_CALLS else kind.removesuffix("_call")
            call = ToolCall(item.get("call_id", ""), item.get("name", unnamed))
            if call not in self.calls:
                self.calls.append(call)


class _Anthropic(Answer):
    def _take_whole(self, said: Json) -> None:
        self._take_envelope(said)
        self.stored_as = said.get("id")
        for block in (content := said.get("content")) or ():
            self._take_block(block)
        self._is_answer |= bool(content or (content == [] and said.get("stop_reason")))

    def _take_event(self, event: Json) -> bool:
        kind, delta = event.get("type"), event.get("delta") or {}
        self._take_envelope(event)
        if kind == "message_start":
            self._take_whole(event.get("message") or {})
            self.usage_is_final = False  # its output is counted only in `message_delta`
        self._take_block(event.get("content_block") or delta)
        self.ended = kind == "message_stop"
        has_output = kind == "content_block_stop" or any(v for k, v in delta.items() if k != "type")
        self._is_answer |= has_output
        return has_output or self.ended

    def _take_block(self, block: Json) -> None:
        self.seals += filter(None, [block.get("signature") or block.get("data")])
        self.length += length_of([block.get(name) for name in _ANTHROPIC_OUTPUT])
        if block.get("type") == "tool_use":
            name = block.get("toolset_name") or block.get("name", "")
            self.calls.append(ToolCall(block.get("id", ""), name))


def parsed(data: bytes) -> Any:
    """Reads JSON. Unlike orjson, msgspec keeps an integer of any size exact."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return json.loads(data)  # like the SDKs, accept a lone surrogate or -Infinity


def serialized(body: Any) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body).encode()  # a lone surrogate can only be written as an escape


def answer_in(api: Api) -> Answer:
    return _Chat() if api == "chat" else _Responses() if api == "responses" else _Anthropic()


def signature_in(extra_content: Json) -> str:
    return str((extra_content.get("google") or {}).get("thought_signature") or "")


def sealed_details(message: Json) -> list[str]:
    """The signed reasoning in a message, which OpenRouter passes on from each vendor."""
    details = message.get("reasoning_details") or ()
    return [seal for each in details if (seal := each.get("signature") or each.get("data"))]
