"""Answers an agent's request: checks who sends it, finds its loop, and serves its path."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hmac import compare_digest
from urllib.parse import unquote

from aiohttp import web
from aiohttp.web_protocol import RequestPayloadError

from ...events.errors import quoted
from ...events.loop import require_running
from ...events.subjects import loop_for
from ...events.value import EMPTY
from ..controller import Controller
from ..steer import Steer
from ..turns.tracing import continuing
from ..wire.answers import Json, parsed
from ..wire.provider import CannotEnforce, Provider
from ..wire.setting import require_api
from ..wire.transport import pass_on
from ..wire.vendors import Api
from . import headers
from .progress import Progress
from .refusals import Refusal, bad_request, reading_the_body
from .relay import Relay, whole
from .runs import IDLE, Incoming, Runs

BODY = 32 * 2**20  # bytes, which is the most that Anthropic takes

_BODY_WITHIN = 60.0  # seconds
_PATH = re.compile(r"(?:/loops/(?P<loop>[^/]*))?(?P<path>.*)", re.DOTALL)
_CALLS: dict[str, Api] = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "anthropic",
}
_COUNTS: dict[str, tuple[Api, str]] = {  # each with its path at the provider
    "/v1/messages/count_tokens": ("anthropic", "/v1/messages/count_tokens"),
    "/v1/responses/input_tokens": ("responses", "/responses/input_tokens"),
}


@dataclass
class Gateway:
    """`keys` maps a base_url to its key. With `only`, the token is good for that loop alone."""

    steer: Steer
    token: str
    keys: Mapping[str, str] = EMPTY
    idle: float = IDLE
    only: str | None = None
    small_model: str | None = None  # the name by which the agent asks for its loop's small model

    def __post_init__(self) -> None:
        self.runs = Runs(self.keys, self.idle)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self._require_token(request)
        in_path, path = _split(request)
        if request.method == "POST" and path in _CALLS:
            return await self._call(request, await self._loop(request, in_path), _CALLS[path])
        if request.method == "POST" and path in _COUNTS:
            return await self._count(request, await self._loop(request, in_path), *_COUNTS[path])
        if request.method == "GET" and f"{path}/".startswith("/v1/models/"):
            is_named = self._id_of_loop(request, in_path) is not None
            return _models(await self._loop(request, in_path) if is_named else None, path)
        served = ", ".join(_CALLS)
        why = f"{request.method} {quoted(path)} is no call to a loop's model; POST to {served}"
        raise Refusal(404, "not_served", why)

    async def _call(
        self, request: web.BaseRequest, loop: Controller, api: Api
    ) -> web.StreamResponse:
        content = await _read(request)
        with reading_the_body():
            incoming = self._incoming(request, loop, api, content)
            given = headers.for_provider(request, content, self.token)
        with continuing(request.headers):
            return await Relay(self.runs, incoming, request).answer(given)

    def _incoming(
        self, request: web.BaseRequest, loop: Controller, api: Api, content: bytes
    ) -> Incoming:
        body = _object_in(content)
        progress, retries = Progress.of(body), request.headers.get("x-stainless-retry-count")
        digest, is_retry = hash(content), None if retries is None else retries != "0"
        if session := request.headers.get("x-claude-code-session-id"):
            # Claude Code counts no retries, and asks again unstreamed after any error in a stream.
            digest, is_retry = hash((session, progress)), True
        return Incoming(
            loop=loop,
            api=api,
            name=headers.text_of(request, "Loopsteer-Run") or None,
            progress=progress,
            digest=digest,
            trace_id=headers.trace_id_of(request),
            is_retry=is_retry,
            is_small=self.small_model is not None and body.get("model") == self.small_model,
        )

    async def _count(
        self, request: web.BaseRequest, loop: Controller, api: Api, path: str
    ) -> web.Response:
        """Forwards a request to count tokens. It generates nothing, so it takes no turn."""
        require_running(loop.id, "running" if loop.status == "stopping" else loop.status)
        if loop.model is None:
            raise CannotEnforce(f"the harness manages the model of {loop.id}")
        provider, content = Provider.at(loop.model, loop.effort, self.keys), await _read(request)
        _object_in(content)
        require_api(provider, api)
        given = headers.for_provider(request, content, self.token)
        response = await pass_on(provider, path, given, _BODY_WITHIN)
        return whole(response, response.content, provider)

    def _require_token(self, request: web.BaseRequest) -> None:
        bearer = request.headers.get("Authorization", "").partition(" ")[2]
        sent = bearer, request.headers.get("x-api-key", ""), request.headers.get("api-key", "")
        token = self.token.encode()
        if not any(compare_digest(each.strip().encode(errors="replace"), token) for each in sent):
            raise Refusal(401, "invalid_api_key", "its API key is not the gateway's token")

    def _id_of_loop(self, request: web.BaseRequest, in_path: str | None) -> str | None:
        key = headers.text_of(request, "Loopsteer-Key")
        by_key = None if key is None else loop_for(key)
        named = {in_path, headers.text_of(request, "Loopsteer-Loop"), by_key} - {None}
        if self.only and named - {self.only}:
            raise Refusal(403, "forbidden", f"its key is good only for the loop {self.only}")
        if len(named) > 1:
            raise bad_request("its path, Loopsteer-Loop and Loopsteer-Key name different loops")
        return named.pop() if named else self.only

    async def _loop(self, request: web.BaseRequest, in_path: str | None) -> Controller:
        if (id := self._id_of_loop(request, in_path)) is None:
            raise bad_request(
                "it names no loop; send the header Loopsteer-Loop or Loopsteer-Key, "
                "or put /loops/<id> into the base URL"
            )
        definition = headers.text_of(request, "Loopsteer-Definition")
        if self.only or not definition:
            return await self.steer.controller(id)
        key, labels = headers.text_of(request, "Loopsteer-Key"), _labels(request)
        return await self.steer.start(
            None if key else id, key=key, definition=definition, labels=labels
        )


def api_of(request: web.BaseRequest) -> Api:
    """The API whose format an error for this request should have."""
    _, path = _split(request)
    is_anthropics = "/messages" in path or "anthropic-version" in request.headers
    return _CALLS.get(path, "anthropic" if is_anthropics else "chat")


def _split(request: web.BaseRequest) -> tuple[str | None, str]:
    """The loop that the path names, if any, and the rest of the path."""
    found = _PATH.fullmatch(re.sub("/+", "/", request.path).rstrip("/"))
    assert found
    # Given one ANTHROPIC_BASE_URL, some SDKs add /v1/messages, and others only /messages.
    path = found["path"]
    return found["loop"], f"/v1{path}" if path.startswith("/messages") else path


def _labels(request: web.BaseRequest) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in filter(str.strip, (headers.text_of(request, "Loopsteer-Labels") or "").split(",")):
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals or labels.setdefault(key, value) != value:
            raise bad_request("write Loopsteer-Labels as env=prod,team=support, each key once")
    return labels


async def _read(request: web.BaseRequest) -> bytes:
    too_large = Refusal(413, "too_large", f"its body has more than {BODY:,} bytes")
    if (request.content_length or 0) > BODY:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue":  # as curl does
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    content = bytearray()
    try:
        async with asyncio.timeout(_BODY_WITHIN):
            while chunk := await request.content.readany():
                content += chunk
                if len(content) > BODY:
                    raise too_large
    except (TimeoutError, RequestPayloadError):
        raise bad_request("its body did not arrive whole") from None
    return bytes(content)


def _object_in(content: bytes) -> Json:
    try:
        body = parsed(content)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise bad_request("its body is no JSON object")
    return body


def _models(loop: Controller | None, path: str) -> web.Response:
    """Lists the loop's model, in a form that both providers' SDKs read. Any name stands for it."""
    if asked_for := unquote(path.removeprefix("/v1/models").strip("/")):
        return web.json_response(_model(asked_for))
    names = [loop.model.name] if loop and loop.model else []
    ends = dict.fromkeys(("first_id", "last_id"), names[0] if names else None)
    models = [*map(_model, names)]
    return web.json_response({"object": "list", "data": models, "has_more": False} | ends)


def _model(name: str) -> Json:
    openais = {"object": "model", "created": 0, "owned_by": "loopsteer"}
    anthropics = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name} | openais | anthropics
