"""Reads from a request's history how far its run has come."""

from dataclasses import dataclass
from itertools import groupby, takewhile

from ..wire.answers import Json
from ..wire.history import thread_continued

_BY_THE_MODEL = ("reasoning", "item_reference", "_call")  # how a Responses item's type ends


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a run has come. It holds only ids and hashes, so no prompt is kept."""

    results: tuple[str, ...]  # the ids of the tool calls answered since the model last spoke
    rounds: int  # of tool calls, back to the last answer that called none
    calls: int
    length: int  # of the history, in messages
    conversation: object  # tells conversations apart where their ids repeat
    prompt: int | None  # a hash of what a user has said since the model last spoke

    @classmethod
    def of(cls, body: Json) -> "Progress":
        history = body.get("messages") or body.get("input") or []
        items = [{"role": "user", "content": history}] if isinstance(history, str) else history
        replies = [[*each] for by_model, each in groupby(items, _is_the_models) if not by_model]
        if not items or _is_the_models(items[-1]):
            replies.append([])
        rounds = [*takewhile(bool, map(_results_in, reversed(replies)))]
        kept_as = body.get("previous_response_id") or thread_continued(body)
        return cls(
            results=rounds[0] if rounds else (),
            rounds=len(rounds),
            calls=sum(map(len, rounds)),
            length=len(items),
            conversation=str(kept_as) if kept_as else _prompt_in(replies[0]),
            prompt=_prompt_in(replies[-1]),
        )


def _is_the_models(item: Json) -> bool:
    return item.get("role") == "assistant" or (item.get("type") or "").endswith(_BY_THE_MODEL)


def _results_in(items: list[Json]) -> tuple[str, ...]:
    ids = []
    for item in items:
        if item.get("role") == "tool":
            ids.append(item.get("tool_call_id"))
        elif (item.get("type") or "").endswith("_output"):
            ids.append(item.get("call_id") or item.get("id"))
        else:
            ids += [block["tool_use_id"] for block in _blocks(item) if "tool_use_id" in block]
    return tuple(str(id or "") for id in ids)


def _prompt_in(items: list[Json]) -> int | None:
    blocks = (block for item in items if item.get("role") == "user" for block in _blocks(item))
    texts = tuple(block["text"] for block in blocks if block.get("text"))
    return hash(texts) if texts else None


def _blocks(item: Json) -> list[Json]:
    content = item.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    return [block if isinstance(block, dict) else {"text": block} for block in blocks]
