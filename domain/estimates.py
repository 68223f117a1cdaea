"""Guesses the tokens of a request whose provider did not tell them all."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from .tokens import Tokens, Usage

_BYTES = 4  # in a token, on average
_ATTACHMENT = 1000  # tokens for an image or a file, whose bytes say little about them
_PROMPT = "system", "instructions", "messages", "input", "tools"
_ATTACHMENTS = "image", "image_url", "input_image", "input_audio", "file", "input_file", "document"


def estimate(told: Usage, body: Mapping[str, Any], output_length: int) -> Usage:
    """The counts that were told, filled in from the request's body and the answer's length."""
    tokens, prompt = Tokens.of(told), [body.get(name) for name in _PROMPT]
    return tokens._replace(
        input=tokens.input or ceil(length_of(prompt) / _BYTES) or 1,
        output=max(tokens.output, ceil(output_length / _BYTES)),
    ).as_usage()


def length_of(content: Any) -> int:
    """Of all the text in it, in bytes. Those follow tokens across languages better than letters."""
    if isinstance(content, str):
        return len(content.encode(errors="replace"))
    if isinstance(content, dict):
        is_attached = content.get("type") in _ATTACHMENTS
        return _ATTACHMENT * _BYTES if is_attached else length_of([*content.values()])
    return sum(map(length_of, filter(None, content))) if isinstance(content, list) else 0
