"""Makes a conversation readable by the model that it goes to, whichever models it came from."""

import hashlib
import re
from collections.abc import Callable

from ...events.errors import quoted
from ..turns.turn import Turn
from . import origins, vendors
from .answers import Answer, Json, sealed_details, serialized, signature_in
from .provider import CannotEnforce, Provider
from .vendors import Api

_THOUGHT_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_UNREADABLE = re.compile(
    rb"signature|thinking.{0,3} block|encrypted.content|reasoning_(content|details)"
    rb"|item with id|'rs_|input\[\d+\]\.id|extra_content",
    re.IGNORECASE,
)


def origin_of(provider: Provider, turn: Turn) -> object:
    """Identifies who can read an answer's reasoning. Claude's is tied to prompt and tools too."""
    bound = (turn.system, *turn.tools) if "anthropic" in provider.apis else ()
    return provider.endpoint, provider.model.name, *bound


def thread_continued(body: Json) -> str | None:
    """The id of the answer from which the request continues one of Anthropic's threads."""
    thread = body.get("thread")
    return thread.get("previous_message_id") if isinstance(thread, dict) else None


class ThreadLost(CannotEnforce):
    """One of Anthropic's threads cannot be continued, so the whole history must be sent."""


class History:
    """Edits one request. `earlier` has the block's own answers, by the ids of their tool calls."""

    def __init__(self, provider: Provider, turn: Turn, earlier: dict[object, Answer]) -> None:
        self._provider = provider
        self._origin = origin_of(provider, turn)
        self._thread_origin = self._origin, provider.effort
        self._earlier = earlier
        self._sent: list[str] = []
        name, vendor = provider.model.name, provider.model.provider
        self._wants_thoughts = vendor == "deepseek" or bool(vendors.DEEPSEEK.search(name))
        self._wants_signatures = vendor == "gemini" or bool(vendors.GEMINI.search(name))
        self._call_id = provider.vendor.call_id
        if vendors.MISTRAL.search(name):
            self._call_id = vendors.MISTRAL_CALL_ID
        elif "anthropic" in provider.apis:
            self._call_id = vendors.ANTHROPIC_CALL_ID

    def adapt(self, api: Api, body: Json, clip: Callable[[str], str] | None) -> None:
        self._require_own_thread(thread_continued(body))
        field = "input" if api == "responses" else "messages"
        edit = {"chat": self._message, "responses": self._item, "anthropic": self._blocks}[api]
        if isinstance(body.get(field), list):
            body[field] = [each for each in body[field] if edit(each, clip)]

    def learn(self, answer: Answer) -> None:
        origins.remember([answer.thought, *answer.seals], self._origin)
        if answer.stored_as and "anthropic" in self._provider.apis:
            origins.remember([f"thread {answer.stored_as}"], self._thread_origin)
        if self._wants_thoughts or self._wants_signatures:
            self._earlier.update({(self._origin, call.id): answer for call in answer.calls})

    def forget_if_blamed(self, error: bytes) -> bool:
        """Returns True if the error blames reasoning that we sent, and stops sending that."""
        if blamed := bool(self._sent and _UNREADABLE.search(error)):
            origins.remember(self._sent, "nobody")
        return blamed

    def _require_own_thread(self, id: str | None) -> None:
        """Refuses a thread unless we began it under this setting, since a thread keeps its own."""
        if id and not origins.is_own(f"thread {id}", self._thread_origin):
            raise ThreadLost(
                f"the thread of {quoted(id)} is not known to hold this turn's model, effort, "
                "system text and tools; send the whole history instead"
            )

    def _may_send(self, *pieces: object) -> bool:
        if any(origins.is_foreign(piece, self._origin) for piece in pieces):
            return False
        self._sent += [piece for piece in pieces if isinstance(piece, str) and piece.strip()]
        return True

    def _message(self, message: Json, clip: Callable[[str], str] | None) -> bool:
        if message.get("role") == "tool":
            self._fit_id(message, "tool_call_id")
            _clip(message, "content", clip)
        elif message.get("role") == "assistant":
            calls = message.get("tool_calls") or []
            if calls:
                self._restore(message, calls)
            if not self._may_send(*map(message.get, _THOUGHT_FIELDS), *sealed_details(message)):
                for name in _THOUGHT_FIELDS:
                    message.pop(name, None)
            for call in calls:
                self._fit_id(call, "id")
                if not self._may_send(signature_in(call.get("extra_content") or {})):
                    del call["extra_content"]
            # DeepSeek and Gemini refuse a call without these fields, but accept placeholders.
            if calls and self._wants_thoughts and not message.get("reasoning_content"):
                message["reasoning_content"] = ""
            if calls and self._wants_signatures:
                calls[0].setdefault("extra_content", _UNSIGNED)
        return True

    def _restore(self, message: Json, calls: list[Json]) -> None:
        """Puts back the reasoning and signatures that the model needs and the framework dropped."""
        if answer := self._earlier.get((self._origin, calls[0].get("id"))):
            if self._wants_thoughts and not message.get("reasoning_content"):
                message["reasoning_content"] = answer.thought
            for call, made in zip(calls, answer.calls, strict=False):
                if made.extra_content:
                    call.setdefault("extra_content", made.extra_content)

    def _item(self, item: Json, clip: Callable[[str], str] | None) -> bool:
        self._fit_id(item, "call_id")
        if item.get("role") == "assistant":
            item.setdefault("type", "message")  # llama.cpp requires it
        if item.get("type") in _RESULTS:
            _clip(item, "output", clip)
        if item.get("type") == "shell_call_output":
            for command in item["output"]:
                _clip(command, "stdout", clip)
                _clip(command, "stderr", clip)
        if item.get("type") == "reasoning":
            return self._may_send(item.get("id"))
        is_said = item.get("type", "message") in ("message", "function_call", "custom_tool_call")
        if is_said and not self._may_send(item.get("id")):
            del item["id"]  # it would point to the reasoning that is left out
        return True

    def _blocks(self, message: Json, clip: Callable[[str], str] | None) -> bool:
        if not isinstance(blocks := message.get("content"), list):
            return True
        message["content"] = [
            block
            for block in blocks
            if block.get("type") not in ("thinking", "redacted_thinking")
            or self._may_send(block.get("signature") or block.get("data"))
        ]
        for block in message["content"]:
            if block.get("type") == "tool_use":
                self._fit_id(block, "id")
            elif block.get("type") == "tool_result":
                self._fit_id(block, "tool_use_id")
                _clip(block, "content", clip)
        return bool(message["content"] or not blocks)

    def _fit_id(self, holder: Json, field: str) -> None:
        """Hashes an id that the vendor would refuse. A call and its result still match."""
        if self._call_id and (id := holder.get(field)) and not self._call_id.fullmatch(id):
            holder[field] = hashlib.sha256(id.encode()).hexdigest()[:9]


def _clip(holder: Json, field: str, clip: Callable[[str], str] | None) -> None:
    if clip is None or not (result := holder.get(field)):
        return
    parts = [{"text": result}] if isinstance(result, str) else result
    text = "".join(part.get("text") or serialized(part).decode() for part in parts)
    if (clipped := clip(text)) is not text:
        holder[field] = clipped
