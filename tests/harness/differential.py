"""Runs a program twice against one mock, bare and steered, and compares all that it sent and got.

The bare program names the loop's own model and effort, so the only difference that may be left
is the turn's system text.
"""

import json
from copy import deepcopy
from urllib.parse import parse_qsl

from tests.harness.llm import MockLlm

# They belong to the HTTP library, tell of the SDK client's own timeout, or carry the key.
_TRANSPORT_HEADERS = {
    *("accept-encoding", "connection", "content-length"),
    *("x-stainless-read-timeout", "x-stainless-timeout", "authorization", "x-api-key"),
}
KEY = "none"  # what a steered request carries to a loopback endpoint, so give the bare client this


class ReplayingLlm(MockLlm):
    """Gives the steered program the very bytes that it gave the bare one.

    As in `MockLlm`, `script` lists the tools to call. `arguments` has a tool's arguments by its
    name, and `text` is the last answer.
    """

    def __init__(self):
        super().__init__()
        self.text, self.arguments = "done", {}
        self.edit = self._fill_in
        self._recorded, self._replaying = [], False

    async def compare(self, bare, steered, system="Be kind.", expected=lambda body: None):
        """Awaits `bare()` and then `steered()`, and gives the result, which must be the same.

        `expected` edits each body of the bare program, for any other change that a setting makes.
        """
        self.requests, self._recorded, self._replaying = [], [], False
        result = await bare()
        wanted = [_comparable(request) for request in self.requests]
        assert wanted, "the program sent nothing"
        self.requests, self._replaying = [], True
        steered_result = await steered()
        sent = [_comparable(request, system) for request in self.requests]
        for request in wanted:
            expected(request["body"])
        assert sent == wanted, _differences(wanted, sent)
        assert steered_result == result, f"bare: {result!r}\nsteered: {steered_result!r}"
        return result

    def _said(self, request, trouble):
        if self._replaying and self._recorded:
            return self._recorded.pop(0)
        said = super()._said(request, trouble)
        if not self._replaying:
            self._recorded.append(said)
        return said

    def _fill_in(self, part):
        if isinstance(part, dict):
            if (arguments := self.arguments.get(part.get("name"))) is not None:
                part |= (
                    {"input": arguments}
                    if "input" in part
                    else {"arguments": json.dumps(arguments)}
                )
                return
            part |= {name: self.text for name in ("text", "content") if part.get(name) == "done"}
            part = [*part.values()]
        if isinstance(part, list):
            for each in part:
                self._fill_in(each)


def _comparable(request, system=None):
    body = deepcopy(request.body)
    if system and "previous_message_id" not in body.get("thread", {}):  # a thread has kept it
        _take_out(system, request.api, body)
    if request.api == "completions" and body.get("stream"):
        # Every steered stream asks for its usage, and hides that from a caller who did not.
        body["stream_options"] = body.get("stream_options", {}) | {"include_usage": True}
    headers = {name: v for name, v in request.headers.items() if name not in _TRANSPORT_HEADERS}
    address = request.path, parse_qsl(request.query), request.key
    return {"address": address, "headers": headers, "body": body}


def _take_out(system, api, body):
    holder, field = body, "instructions" if api == "responses" else "system"
    if api == "completions":
        holder, field = body["messages"][0], "content"
    both = holder.get(field)
    if both == system:
        del holder[field]
        if api == "completions":
            del body["messages"][0]
    elif isinstance(both, list):
        assert both.pop(0) == {"type": "text", "text": system}, "the system text is not first"
    else:
        assert (both or "").startswith(f"{system}\n\n"), f"the system text is not in {both!r}"
        holder[field] = both.removeprefix(f"{system}\n\n")


def _differences(bare, steered, place="requests"):
    if isinstance(bare, list) and isinstance(steered, list):
        bare, steered = dict(enumerate(bare)), dict(enumerate(steered))
    if not (isinstance(bare, dict) and isinstance(steered, dict)):
        return "" if bare == steered else f"{place}: bare {bare!r}, steered {steered!r}\n"
    return "".join(
        _differences(bare.get(name, ...), steered.get(name, ...), f"{place}.{name}")
        for name in bare | steered
    )
