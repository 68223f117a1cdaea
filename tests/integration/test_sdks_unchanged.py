"""The plain SDKs' ordinary features send and give the same, steered or not."""

import asyncio
import inspect
import json

import anthropic
import openai
import pytest
from pydantic import BaseModel

from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter
from tests.harness.differential import KEY, ReplayingLlm

pytest_plugins = ["tests.harness.steering"]

HI = [{"role": "user", "content": "Grüße \N{SNOWMAN}"}]
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
MODEL = "o9"  # the name of a model that reasons, though the loop gives it no effort
PNG = "iVBORw0KGgo="
HUGE = 2**70 + 1
CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
FEATURES = []


class Order(BaseModel):
    order: int


@pytest.fixture
async def llm():
    async with ReplayingLlm() as llm:
        llm.text, llm.arguments = json.dumps({"order": HUGE}), {"lookup": {"order": HUGE}}
        yield llm


def feature(api, *script):
    """A feature is written once, and `got`, `each` and `within` fit it to either kind of client."""

    def add(program):
        FEATURES.append(pytest.param(api, script, program, id=program.__name__))
        return program

    return add


async def got(result):
    return await result if inspect.isawaitable(result) else result


async def each(stream):
    stream = await got(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else [*stream]


async def within(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as entered:
            return await use(entered)
    with manager as entered:
        return await use(entered)


def plain(result):
    if isinstance(result, list):
        return [plain(part) for part in result]
    return result.model_dump(warnings=False) if isinstance(result, BaseModel) else result


def chat_tool(name):
    return {"type": "function", "function": {"name": name, "parameters": SCHEMA, "strict": True}}


@feature("openai")
async def chat_options(client):
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "input_audio", "input_audio": {"data": PNG, "format": "wav"}},
        {"type": "file", "file": {"file_id": "f"}},
    ]
    return await got(
        client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "developer", "content": "Own."}, {"role": "user", "content": parts}],
            temperature=0.3,
            top_p=1.0,
            seed=HUGE,
            n=1,
            stop=["x"],
            logprobs=True,
            logit_bias={"7": -1},
            max_completion_tokens=9,
            prompt_cache_key="k",
            service_tier="flex",
            metadata={"a": "b"},
            prediction={"type": "content", "content": "p"},
            extra_headers={"X-Own": "1"},
            extra_query={"q": "a b/c&d"},
            extra_body={"top_k": 4, "chat_template_kwargs": {"a": None}},
        )
    )


@feature("openai")
async def chat_structured_output(client):
    return await got(client.chat.completions.parse(model=MODEL, messages=HI, response_format=Order))


@feature("openai", ["lookup", "helper"])
async def chat_parallel_tools(client):
    tools = [chat_tool("lookup"), chat_tool("helper")]
    options = {"model": MODEL, "tools": tools, "parallel_tool_calls": True}
    first = await got(
        client.chat.completions.create(messages=HI, tool_choice="required", **options)
    )
    said = first.choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls]
    last = client.chat.completions.create(messages=[*HI, said, *results], **options)
    return [first, await got(last)]


@feature("openai")
async def chat_streams(client):
    create, usage = client.chat.completions.create, {"include_usage": True}
    own = [{"role": "system", "content": [{"type": "text", "text": "Own.", **CACHED}]}]
    return [
        await each(create(model=MODEL, messages=own + HI, stream=True)),
        await each(create(model=MODEL, messages=HI, stream=True, stream_options=usage)),
    ]


@feature("openai", ["lookup"])
async def chat_stream_helper(client):
    tools = [openai.pydantic_function_tool(Order, name="lookup")]
    return await within(client.chat.completions.stream(model=MODEL, messages=HI, tools=tools), each)


@feature("openai")
async def chat_raw_responses(client):
    raw = await got(client.chat.completions.with_raw_response.create(model=MODEL, messages=HI))
    lines = client.chat.completions.with_streaming_response.create(model=MODEL, messages=HI)
    return [
        [raw.status_code, raw.headers["content-type"], await got(raw.parse())],
        await within(lines, lambda response: each(response.iter_lines())),
    ]


@feature("openai")
async def chat_on_a_copy_of_the_client(client):
    copy = client.with_options(timeout=30, default_headers={"X-Own": "1"}, default_query={"q": "1"})
    return await got(copy.chat.completions.create(model=MODEL, messages=HI, tools=[], stop=None))


@feature("openai-responses")
async def responses_options(client):
    parts = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "low"},
        {"type": "input_file", "file_id": "f"},
    ]
    return await got(
        client.responses.create(
            model=MODEL,
            input=[{"role": "user", "content": parts}],
            instructions="Own.",
            store=False,
            truncation="auto",
            temperature=0.3,
            max_output_tokens=99,
            prompt_cache_key="k",
            text={"verbosity": "low"},
            include=["reasoning.encrypted_content"],
            reasoning={"summary": "auto"},
        )
    )


@feature("openai-responses")
async def responses_structured_output(client):
    answer = await got(client.responses.parse(model=MODEL, input="Hi", text_format=Order))
    assert answer.output_parsed.order == HUGE
    return answer


@feature("openai-responses", ["lookup", "helper"])
async def responses_parallel_tools_and_stored_history(client):
    tools = [{"type": "function", "name": n, "parameters": SCHEMA} for n in ("lookup", "helper")]
    options = {"model": MODEL, "tools": tools}
    first = await got(client.responses.create(input=HI, **options))
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "ok"}
        for call in first.output[1:]
    ]
    return [
        await got(client.responses.create(input=HI + first.output + results, **options)),
        await got(client.responses.create(input=results, previous_response_id=first.id, **options)),
    ]


@feature("openai-responses")
async def responses_streams(client):
    return [
        await each(client.responses.create(model=MODEL, input="Hi", stream=True)),
        await within(client.responses.stream(model=MODEL, input="Hi", text_format=Order), each),
    ]


@feature("openai-responses")
async def responses_in_beta(client):
    return await got(client.beta.responses.create(model=MODEL, input="Hi"))


CLAUDE = {"model": MODEL, "max_tokens": 99}


@feature("anthropic")
async def messages_options_and_caching(client):
    source = {"type": "base64", "media_type": "image/png", "data": PNG}
    text = {"type": "text", "media_type": "text/plain", "data": "Terms"}
    parts = [
        {"type": "image", "source": source, **CACHED},
        {"type": "document", "source": text, "citations": {"enabled": True}},
    ]
    return await got(
        client.messages.create(
            **CLAUDE,
            system=[{"type": "text", "text": "Own.", **CACHED}],
            messages=[{"role": "user", "content": parts}, {"role": "assistant", "content": "{"}],
            stop_sequences=["x"],
            metadata={"user_id": "u"},
            service_tier="auto",
            extra_body={"temperature": 0.3, "top_k": 4},
        )
    )


@feature("anthropic")
async def messages_structured_output(client):
    return await got(client.messages.parse(**CLAUDE, messages=HI, output_format=Order))


@feature("anthropic", ["lookup", "helper"])
async def messages_parallel_tools(client):
    tools = [{"name": name, "input_schema": SCHEMA, **CACHED} for name in ("lookup", "helper")]
    options = {**CLAUDE, "system": "Own.", "tools": tools, "tool_choice": {"type": "any"}}
    first = await got(client.messages.create(messages=HI, **options))
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "ok"}
        for call in first.content[1:]
    ]
    said = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    return [first, await got(client.messages.create(messages=HI + said, **options))]


@feature("anthropic", ["lookup"])
async def messages_streams(client):
    options = {**CLAUDE, "messages": HI, "tools": [{"name": "lookup", "input_schema": SCHEMA}]}
    return [
        await within(client.messages.stream(**options), each),
        await each(client.messages.create(**options, stream=True)),
    ]


@feature("anthropic", ["lookup"])
async def messages_tool_runner(client):
    def lookup(order: int) -> str:
        return str(order)

    async def awaited(order: int) -> str:
        return str(order)

    tool = anthropic.beta_tool(lookup)
    if isinstance(client, anthropic.AsyncAnthropic):
        tool = anthropic.beta_async_tool(awaited, name="lookup")
    return await each(client.beta.messages.tool_runner(**CLAUDE, messages=HI, tools=[tool]))


@feature("anthropic")
async def messages_in_beta(client):
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    create = client.beta.messages.with_raw_response.create
    raw = await got(create(**CLAUDE, messages=HI, betas=["a", "b"], context_management=edits))
    return await got(raw.parse())


@pytest.mark.parametrize("blocks", [False, True], ids=["async", "blocking"])
@pytest.mark.parametrize(("api", "script", "program"), FEATURES)
async def test_a_feature_is_the_same_steered(
    start, blocking_steer, llm, api, script, program, blocks
):
    loop = await start(api, MODEL, effort="none", efforts=["none"], second={"efforts": ["low"]})
    llm.script += script
    adapter, clients = openai_adapter, (openai.AsyncOpenAI, openai.OpenAI)
    if api == "anthropic":
        adapter, clients = anthropic_adapter, (anthropic.AsyncAnthropic, anthropic.Anthropic)

    async def run(manager, client_in):
        if not blocks:
            async with manager() as entered:
                return plain(await program(client_in(entered)))

        def on_a_thread():
            with manager() as entered:
                return plain(asyncio.run(program(client_in(entered))))

        return await asyncio.to_thread(on_a_thread)

    def bare():
        return clients[blocks](base_url=f"{llm.url}/a", api_key=KEY)

    def steered():
        return adapter.steered(blocking_steer.controller("a") if blocks else loop)

    await llm.compare(
        lambda: run(bare, lambda client: client), lambda: run(steered, lambda turn: turn.client)
    )


async def test_azures_deployment_is_reached_where_its_own_client_goes(start, llm):
    url = f"{llm.url}/openai/deployments/{MODEL}"
    first, second = {"provider": "azure", "efforts": ["none"]}, {"provider": "azure"}
    loop = await start("openai", MODEL, effort="none", url=url, first=first, second=second)

    async def paths(client):
        await client.chat.completions.create(model=MODEL, messages=HI)
        await client.responses.create(model=MODEL, input="Hi")
        return [(request.path, request.query) for request in llm.requests[-2:]]

    async with (
        openai_adapter.steered(loop) as turn,
        openai.AsyncAzureOpenAI(
            azure_endpoint=llm.url,
            azure_deployment=MODEL,
            api_key=KEY,
            api_version="2025-04-01-preview",
        ) as bare,
    ):
        assert await paths(turn.client) == await paths(bare)
