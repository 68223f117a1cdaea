"""pydantic-ai's ordinary features send and give the same, steered or not."""

import asyncio
from functools import partial

import pydantic_ai
import pytest
from pydantic_ai import Agent, BinaryContent, CachePoint, ImageUrl, Tool, capabilities
from pydantic_ai.messages import ModelMessagesTypeAdapter

from loopsteer.client.adapters.pydantic_ai import steered
from tests.harness import features
from tests.harness.features import Features, Verdict, lookup
from tests.harness.frameworks import MODEL_NAMES, plain_pydantic_model

pytest_plugins = ["tests.harness.steering"]
llm = features.replaying_llm

PICTURE = BinaryContent(b"png", media_type="image/png")
feature = Features(MODEL_NAMES)


def told(result):
    return result.output, result.all_messages(), result.usage


@feature(settings={"temperature": 0.2, "max_tokens": 77, "extra_headers": {"x-own": "1"}})
async def settings_of_the_model_and_the_run(agent):
    return told(await agent(instructions="Own.").run("go", model_settings={"max_tokens": 88}))


@feature(["lookup", "lookup"], ["lookup"])
async def parallel_tools(agent):
    return told(await agent(tools=[lookup], system_prompt="Own.").run("go"))


@feature(["lookup"])
async def blocking_with_a_strict_tool(agent):
    clerk = agent(tools=[Tool(lookup, strict=True)], model_settings={"parallel_tool_calls": False})
    return told(await asyncio.to_thread(asyncio.run, clerk.run("go")))


@feature(["lookup"])
async def streamed_events(agent):
    async with agent(tools=[lookup]).run_stream_events("go") as events:
        return [getattr(event, "result", event) async for event in events][:-1]


@feature(["final_result"])
async def streamed_output_tool(agent):
    async with agent(output_type=pydantic_ai.ToolOutput(Verdict)).run_stream("go") as result:
        return await result.get_output(), result.all_messages()


@feature(["lookup"], ["final_result"])
async def default_structured_output(agent):
    return told(await agent(tools=[lookup], output_type=Verdict).run("go"))


@feature()
async def native_output(agent):
    return told(await agent(output_type=pydantic_ai.NativeOutput(Verdict)).run("go"))


@feature()
async def prompted_output(agent):
    return told(await agent(output_type=pydantic_ai.PromptedOutput(Verdict)).run("go"))


@feature(profile={"default_structured_output_mode": "prompted"})
async def profile_of_the_model(agent):
    return told(await agent(output_type=Verdict).run("go"))


@feature()
async def images_and_a_document(agent):
    pdf = BinaryContent(b"pdf", media_type="application/pdf")
    return told(await agent().run(["See", PICTURE, ImageUrl("https://example.com/a.png"), pdf]))


@feature(["lookup"])
async def image_from_a_tool(agent):
    shows = Tool(lambda: pydantic_ai.ToolReturn("see", content=[PICTURE]), name="lookup")
    return told(await agent(tools=[shows]).run("go"))


@feature(["lookup"])
async def caching(agent):
    clerk = agent(tools=[lookup], instructions="Own.", capabilities=[capabilities.Caching()])
    return told(await clerk.run(["Long", CachePoint(), "go"]))


@feature(["lookup"], apis=["anthropic"])
async def caching_by_anthropics_settings(agent):
    settings = {"anthropic_cache_instructions": True, "anthropic_cache_tool_definitions": "1h"}
    return told(await agent(tools=[lookup], instructions="Own.", model_settings=settings).run("go"))


@feature(["lookup"])
async def tool_that_asks_for_a_retry(agent):
    def lookup():
        raise pydantic_ai.ModelRetry("Again")

    return told(await agent(tools=[lookup]).run("go"))


@feature(["lookup"])
async def history_stored_as_json(agent):
    clerk = agent(tools=[lookup])
    history = ModelMessagesTypeAdapter.validate_json((await clerk.run("go")).all_messages_json())
    return told(await clerk.run("more", message_history=history))


@feature(["lookup"])
async def resumed_after_approval(agent):
    clerk = agent(
        tools=[Tool(lookup, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    paused = await clerk.run("go")
    approved = paused.output.build_results(approve_all=True)
    return told(
        await clerk.run(message_history=paused.all_messages(), deferred_tool_results=approved)
    )


@feature(["lookup"], apis=["openai-responses", "anthropic"])
async def history_kept_at_the_provider(agent):
    settings = {"openai_previous_response_id": "auto", "anthropic_previous_message_id": "auto"}
    return told(await agent(tools=[lookup], model_settings=settings).run("go"))


@feature(["memory"], apis=["anthropic"])
async def anthropics_memory_tool(agent):
    native = capabilities.NativeTool(pydantic_ai.MemoryTool())
    return told(await agent(tools=[Tool(lookup, name="memory")], capabilities=[native]).run("go"))


@feature(["lookup"])
async def nested_agent(agent):
    async def lookup(context: pydantic_ai.RunContext):
        return (await agent().run("help", usage=context.usage)).output

    return told(await agent(tools=[lookup]).run("go"))


compare = partial(features.compare, steered, lambda model: partial(Agent, model))


@feature.each
async def test_a_feature_is_the_same_steered(start, llm, program, script, settings, api):
    loop = await start(api, MODEL_NAMES[api], ["lookup", "memory"], effort="none", efforts=None)
    plain = plain_pydantic_model(llm, api, **settings)
    await compare(llm, loop, script, program, plain, *([] if settings else [None]))


@pytest.mark.parametrize("api", MODEL_NAMES)
async def test_a_model_that_reasons_is_the_same_steered(start, llm, api):
    name = "claude-sonnet-4-6" if api == "anthropic" else "gpt-5"
    settings = {
        "openai_reasoning_effort": "high",
        "openai_reasoning_summary": "auto",
        "anthropic_effort": "high",
        "anthropic_thinking": {"type": "adaptive", "display": "omitted"},
    }

    async def program(agent):
        return told(await agent(tools=[lookup], model_settings=settings).run("go"))

    plain = plain_pydantic_model(llm, api, name)
    await compare(llm, await start(api, name), [["lookup"]], program, plain, None)
