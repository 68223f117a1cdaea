"""Finds out whether a model answers, with the keys of this process."""

import asyncio
from collections.abc import Mapping

import httpx2
from msgspec.structs import replace

from ...events.model import Model
from ...events.turn import Failure
from ...events.value import EMPTY
from . import connections, setting
from .answers import Json, answer_in
from .connections import NETWORK_ERRORS
from .provider import Provider

_TOKENS = 16  # the least that the Responses API takes


async def probe(
    model: Model, keys: Mapping[str, str] = EMPTY, timeout: float = 30.0
) -> Failure | None:
    """Sends one tiny request, at the model's lowest effort.

    Raises CannotEnforce if no adapter would send it, as when there is no key for it.
    """
    tiny = replace(model, sampling=replace(model.sampling, max_tokens=_TOKENS))
    provider = Provider.at(tiny, model.supported_efforts[0], keys)
    api = provider.api(with_tools=False)
    body: Json = {
        "input" if api == "responses" else "messages": [{"role": "user", "content": "Say OK."}]
    }
    setting.pin_model(provider, api, body)
    headers = {"content-type": "application/json"}
    if api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    given = httpx2.Request("POST", "/", headers=headers)
    try:
        async with asyncio.timeout(timeout):
            request = connections.addressed(provider, connections.PATHS[api], body, given)
            response = await connections.send(request)
            return answer_in(api).take_response(response.status_code, await response.aread())
    except NETWORK_ERRORS as error:
        return Failure(kind="timeout" if isinstance(error, TimeoutError) else "connection")
