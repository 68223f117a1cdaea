"""Estimates the tokens of a request whose provider did not report them all."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from .tokens import Tokens, Usage

_BYTES = 4  # in a token, on average
_ATTACHMENT = 1000  # tokens for an image or a file, whose bytes say little about them
_PROMPT = "system", "instructions", "messages", "input", "tools"
_ATTACHMENTS = "image", "image_url", "input_image", "input_audio", "file", "input_file", "document"


def estimate(reported: Usage, body: Mapping[str, Any], output_length: int) -> Usage:
    """The reported counts, filled in from the request's body and the answer's length."""
    tokens, prompt = Tokens.of(reported), [body.get(name) for name in _PROMPT]
    return tokens._replace(
        input=tokens.input or ceil(length_of(prompt) / _BYTES) or 1,
        output=max(tokens.output, ceil(output_length / _BYTES)),
    ).as_usage()


def length_of(content: Any) -> int:
    """The bytes of all text in `content`. Across languages, bytes predict tokens best."""
    length, left = 0, [content]
    while left:
        if isinstance(part := left.pop(), str):
            length += len(part.encode(errors="replace"))
        elif isinstance(part, list):
            left += part
        elif isinstance(part, dict) and part.get("type") in _ATTACHMENTS:
            length += _ATTACHMENT * _BYTES
        elif isinstance(part, dict):
            left += part.values()
    return length
