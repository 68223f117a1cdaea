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
from .connections import NETWORK_ERRORS, Timeouts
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
    outgoing = connections.addressed(provider, connections.PATHS[api], body, headers.items())
    try:
        async with (
            asyncio.timeout(timeout),  # keep-alives would put off a timeout for bytes for ever
            await connections.send(outgoing, Timeouts.of(timeout)) as response,
        ):
            return answer_in(api).take_response(response.status, await response.read())
    except NETWORK_ERRORS as error:
        is_silent = isinstance(connections.for_sdks(error), httpx2.ReadTimeout)
        return Failure(kind="timeout" if is_silent else "connection")
