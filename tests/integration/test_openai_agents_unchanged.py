"""The OpenAI Agents SDK's ordinary features send and give the same, steered or not."""

from functools import partial

import agents
import pytest
from agents import Agent, ModelSettings, Runner, function_tool

from loopsteer.client.adapters.openai_agents import steered
from tests.harness import features
from tests.harness.features import Features, Verdict, lookup
from tests.harness.frameworks import OpenAiAgents, client_of_first, plain_agents_model
from tests.harness.llm import Refusal

pytest_plugins = ["tests.harness.steering"]
llm = features.replaying_llm

PICTURE = "data:image/png;base64,AAAA"
LOOKUP = function_tool(lookup)
feature = Features(OpenAiAgents.apis)


def told(result):
    return result.final_output, result.to_input_list(), result.raw_responses


@feature(["lookup", "lookup"], ["lookup"])
async def parallel_tools(agent):
    return told(await Runner.run(agent(tools=[LOOKUP], instructions="Own."), "go"))


@feature(["lookup"])
async def settings_and_a_forced_tool(agent):
    settings = ModelSettings(
        temperature=0.2,
        max_tokens=77,
        tool_choice="lookup",
        parallel_tool_calls=False,
        metadata={"a": "1"},
        extra_headers={"x-own": "1"},
        extra_query={"route": "eu"},
    )
    return told(await Runner.run(agent(tools=[LOOKUP], model_settings=settings), "go"))


@feature(["lookup"])
async def streamed(agent):
    clerk = agent(tools=[LOOKUP], model_settings=ModelSettings(include_usage=True))
    result = Runner.run_streamed(clerk, "go")
    return [getattr(event, "data", event.type) async for event in result.stream_events()], told(
        result
    )


@feature(["lookup"])
async def structured_output(agent):
    return told(await Runner.run(agent(tools=[LOOKUP], output_type=Verdict), "go"))


@feature()
async def image_and_document(agent):
    image = {"type": "input_image", "image_url": PICTURE, "detail": "low"}
    pdf = {"type": "input_file", "file_data": "data:application/pdf;base64,AAAA", "filename": "a"}
    return told(await Runner.run(agent(), [{"role": "user", "content": [image, pdf]}]))


@feature(["lookup"])
async def image_from_a_tool(agent):
    shows = function_tool(lambda: agents.ToolOutputImage(image_url=PICTURE), name_override="lookup")
    return told(await Runner.run(agent(tools=[shows]), "go"))


@feature()
async def caching(agent):
    settings = ModelSettings(prompt_cache_retention="24h", extra_args={"prompt_cache_key": "k"})
    return told(await Runner.run(agent(model_settings=settings), "go"))


@feature(["transfer_to_payer"], ["lookup"])
async def handoff(agent):
    return told(await Runner.run(agent(handoffs=[agent(name="payer", tools=[LOOKUP])]), "go"))


@feature(["helper"])
async def agent_as_a_tool(agent):
    return told(await Runner.run(agent(tools=[agent().as_tool("helper", "Helps.")]), "go"))


@feature(["lookup"])
async def failing_tool(agent):
    return told(
        await Runner.run(agent(tools=[function_tool(lambda: 1 / 0, name_override="lookup")]), "go")
    )


@feature(["lookup"])
async def stop_at_the_first_tool(agent):
    clerk = agent(tools=[LOOKUP], tool_use_behavior="stop_on_first_tool")
    return told(await Runner.run(clerk, "go"))


@feature(["lookup"])
async def session(agent):
    clerk, session = agent(tools=[LOOKUP]), agents.SQLiteSession("1")
    await Runner.run(clerk, "go", session=session)
    result = await Runner.run(clerk, "more", session=session)
    session.close()
    return told(result)


@feature(["lookup"])
async def resumed_from_a_stored_state(agent):
    clerk = agent(tools=[function_tool(lookup, needs_approval=True)])
    paused = await Runner.run(clerk, "go")
    state = await agents.RunState.from_string(clerk, paused.to_state().to_string())
    state.approve(*state.get_interruptions())
    return told(await Runner.run(clerk, state))


@feature(["lookup"], apis=["openai-responses"])
async def history_kept_at_the_provider(agent):
    return told(await Runner.run(agent(tools=[LOOKUP]), "go", auto_previous_response_id=True))


@feature(["lookup"], apis=["openai"], should_replay_reasoning_content=lambda _: True)
async def options_of_the_model(agent):
    return told(await Runner.run(agent(tools=[LOOKUP]), "go"))


compare = partial(
    features.compare, steered, lambda model: partial(Agent, name="clerk", model=model)
)


@feature.each
async def test_a_feature_is_the_same_steered(start, llm, program, script, settings, api):
    loop = await start(api, "gpt-4.1", effort="none", efforts=None)
    plain = plain_agents_model(llm, api, "gpt-4.1", **settings)
    await compare(llm, loop, script, program, plain, *([] if settings else [None]))


@pytest.mark.parametrize("api", OpenAiAgents.apis)
async def test_a_model_that_reasons_is_the_same_steered(start, llm, api):
    async def program(agent):
        settings = ModelSettings(reasoning={"effort": "high", "summary": "auto"}, verbosity="low")
        return told(await Runner.run(agent(tools=[LOOKUP], model_settings=settings), "go"))

    plain = plain_agents_model(llm, api, "gpt-5")
    await compare(llm, await start(api, "gpt-5"), [["lookup"]], program, plain, None)


async def test_a_model_given_by_name_keeps_the_sdks_defaults_for_it(start, llm):
    async def program(agent):
        provider = agents.OpenAIProvider(openai_client=client_of_first(llm))
        config = agents.RunConfig(model_provider=provider)
        return told(await Runner.run(agent(), "go", run_config=config))

    loop = await start("openai-responses", "gpt-5", effort="low")
    await compare(llm, loop, [], program, "gpt-5")
    assert llm.requests[0].body["text"] == {"verbosity": "low"}


async def test_the_sdks_cache_key_goes_to_openai_and_to_no_fallback(start, llm, monkeypatch):
    def is_openai(client):
        return client.base_url.path == "/a/"

    monkeypatch.setattr("agents.models.openai_responses.is_official_openai_client", is_openai)

    async def program(agent):
        return told(await Runner.run(agent(), "go", run_config=agents.RunConfig(group_id="g")))

    terms = {"fallbacks": {"first": ["second"]}}
    loop = await start("openai-responses", effort="none", efforts=None, terms=terms)
    await compare(llm, loop, [], program, plain_agents_model(llm, "openai-responses", "one"), None)
    llm.trouble = lambda request: request.model == "one" and Refusal(503, {"message": "Down"})
    async with steered(loop):
        await program(partial(Agent, name="clerk"))
    keyed = {request.model: "prompt_cache_key" in request.body for request in llm.requests}
    assert keyed == {"one": True, "two": False}
