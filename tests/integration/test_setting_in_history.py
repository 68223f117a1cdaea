"""What a conversation or a provider keeps cannot get round the turn's setting."""

import anthropic
import pydantic_ai
import pytest
from msgspec.structs import replace

from loopsteer.client import Definition, Model, ToolLimitExceeded, ToolNotAllowed
from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter
from loopsteer.client.adapters import pydantic_ai as pydantic_adapter
from loopsteer.client.wire.provider import CannotEnforce
from tests.harness.llm import Refusal
from tests.harness.waiting import collect

pytest_plugins = ["tests.harness.steering"]

HI = {"role": "user", "content": "Hi"}
LOOKUP, REFUND = ({"type": "function", "name": name} for name in ("lookup", "refund"))
FALLS_BACK = {"fallbacks": {"first": ("second",)}}


async def ask(loop, api, *items, **options):
    adapter = anthropic_adapter if api == "anthropic" else openai_adapter
    async with adapter.steered(loop) as turn:
        if api == "openai-responses":
            return await turn.client.responses.create(model="x", input=[*items], **options)
        calls = turn.client.beta.messages if api == "anthropic" else turn.client.chat.completions
        return await calls.create(model="x", max_tokens=9, messages=[*items], **options)


def update(**changes):
    return {"type": "configuration_update", **changes}


def added(*tools, kind="additional_tools"):
    return {"type": kind, "role": "developer", "tools": [*tools]}


def system(*blocks, **more):
    return {"role": "system", "content": [*blocks], **more}


def addition(name, **more):
    tool = {"type": "tool_definition", "definition": {"name": name, **more}}
    return {"type": "tool_addition", "tool": tool}


def compacted(*changes):
    return {"role": "assistant", "content": [{"type": "compaction", "tool_changes": [*changes]}]}


def namespace(*tools):
    return {"type": "namespace", "name": "crm", "tools": [*tools]}


TEXT = {"type": "text", "text": "Note"}
HARMLESS = [
    {"type": "note", "text": "A kind that is not known"},
    {"type": "apply_patch_call", "operation": {"type": "update_file"}},
    {"type": "tool_search_call", "arguments": {"tools": "for refunds"}},
]
EDITS = {
    "openai-responses": [
        (update(reasoning={"effort": "low"}), None),
        (update(reasoning={"effort": "low"}, text={"format": {}}), update(text={"format": {}})),
        (
            update(tools={"add": [{"definition": REFUND}, {"reference": LOOKUP}]}),
            update(tools={"add": [{"reference": LOOKUP}]}),
        ),
        (update(tools={"remove": [REFUND]}), None),
        (update(tools={"replace": [{"definition": REFUND}]}), update(tools={"replace": []})),
        (added(REFUND, {"type": "mcp"}), None),
        (added(namespace(REFUND, LOOKUP), namespace(REFUND)), added(namespace(LOOKUP))),
        (added(REFUND, kind="tool_search_output"), added(kind="tool_search_output")),
        *[(item, item) for item in HARMLESS],
    ],
    "anthropic": [
        (system(output_config={"effort": "max"}), None),
        (system(TEXT, output_config={"effort": "max"}), system(TEXT)),
        (system(addition("refund"), addition("lookup")), system(addition("lookup"))),
        (system(addition("refund")), None),
        (compacted(addition("refund"), addition("lookup")), compacted(addition("lookup"))),
    ],
}


@pytest.mark.parametrize("api", EDITS)
async def test_an_effort_or_a_tool_inside_the_conversation_is_held_to_the_turn(start, llm, api):
    loop = await start(api)
    for given, sent in EDITS[api]:
        await ask(loop, api, HI, given)
        assert (llm.requests[-1].items, llm.requests[-1].effort) == (
            [HI, sent][: 1 + bool(sent)],
            "high",
        )


UNKNOWN = {
    "openai": [{"role": "system", "tools": [REFUND]}],
    "openai-responses": [
        added({"type": "web_search"}),
        update(model="another"),
        update(reasoning={"experimental": {"persistent": {"deadline": "24h"}}}),
        {"type": "session_update"},
        {"type": "steering", "from_here": {"effort": "low"}},
    ],
    "anthropic": [
        system(addition("web_search", type="web_search_20250305")),
        system(output_config={"speed": "fast"}),
        system({"type": "handoff", "model": "another"}),
    ],
}


@pytest.mark.parametrize("api", UNKNOWN)
async def test_an_item_that_could_change_the_setting_in_another_way_is_refused(start, llm, api):
    loop = await start(api, tools=["web_search"])
    for item in UNKNOWN[api]:
        with pytest.raises(CannotEnforce):
            await ask(loop, api, HI, item)
    assert not llm.requests


async def test_a_choice_among_tools_is_among_the_modes(start, llm):
    choice = {"type": "allowed_tools", "mode": "required", "tools": [LOOKUP, REFUND]}
    loop = await start("openai-responses")
    await ask(loop, "openai-responses", added(LOOKUP, REFUND), tool_choice=choice)
    assert llm.requests[0].body["tool_choice"] == choice | {"tools": [LOOKUP]}


def as_call(kind):
    def edit(answer):
        answer["output"][-1] = {"type": kind, "id": "x", "call_id": f"c{answer['id']}"}

    return edit


@pytest.mark.parametrize(
    ("name", "tool", "edit"),
    [
        ("bash", {"type": "bash_20250124", "name": "bash"}, None),
        ("memory", {"type": "memory_20250818", "name": "memory"}, None),
        ("edit", {"type": "text_editor_20250728", "name": "edit"}, None),
        (
            "browser",
            {"type": "browser_toolset_20260801"},
            lambda answer: answer["content"][-1].update(name="click", toolset_name="browser"),
        ),
        ("shell", {"type": "shell", "environment": {"type": "local"}}, as_call("shell_call")),
        ("apply_patch", {"type": "apply_patch"}, as_call("apply_patch_call")),
        ("computer", {"type": "computer_use_preview"}, as_call("computer_call")),
    ],
)
async def test_a_providers_tool_that_the_caller_runs_is_held_like_any(start, llm, name, tool, edit):
    api = "anthropic" if tool["type"][-1].isdigit() else "openai-responses"
    loop = await start(api, tools=[name], calls=1)
    llm.script, llm.edit = [[name]] * 3, edit or llm.edit
    async with (anthropic_adapter if api == "anthropic" else openai_adapter).steered(loop) as turn:

        def call():
            if api == "anthropic":
                return turn.client.messages.create(
                    model="x", max_tokens=9, messages=[HI], tools=[tool]
                )
            return turn.client.responses.create(model="x", input="Hi", tools=[tool])

        await call()
        assert llm.requests[0].body["tools"] == [tool]
        with pytest.raises(ToolLimitExceeded):
            await call()
    await loop.set_mode("pay")
    with pytest.raises(ToolNotAllowed):
        await ask(loop, api, HI, tools=[tool])
    assert not llm.requests[-1].tools


async def test_a_shell_in_the_providers_container_is_refused(start):
    loop, hosted = await start("openai-responses", tools=["shell"]), {"type": "container_auto"}
    with pytest.raises(CannotEnforce):
        await ask(loop, "openai-responses", HI, tools=[{"type": "shell", "environment": hosted}])


def continuing(answer_id):
    return {"thread": {"type": "continue", "previous_message_id": answer_id}}


async def test_a_thread_is_continued_only_under_the_setting_that_it_began_with(start, llm):
    loop = await start("anthropic")
    first = await ask(loop, "anthropic", HI, system="Own.", thread={"type": "create"})
    second = await ask(loop, "anthropic", HI, tool_choice={"type": "any"}, **continuing(first.id))
    assert [request.body.get("system") for request in llm.requests] == ["Be kind.\n\nOwn.", None]
    assert llm.requests[1].body["tool_choice"] == {"type": "any"}
    with pytest.raises(CannotEnforce, match="whole history"):
        await ask(loop, "anthropic", HI, **continuing("from_another_process"))
    await loop.set_mode("pay")
    with pytest.raises(CannotEnforce, match="whole history"):
        await ask(loop, "anthropic", HI, **continuing(second.id))
    assert len(llm.requests) == 2


def threads(llm):
    return [(each.model, each.body["thread"]["type"], len(each.items)) for each in llm.requests]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_tool_runner_takes_its_whole_history_to_a_fallback(start, llm, stream):
    @anthropic.beta_async_tool
    async def lookup() -> str:
        return "paid"

    loop = await start("anthropic", terms=FALLS_BACK)
    llm.script = [["lookup"], ["lookup"]]
    llm.trouble = lambda request: (
        Refusal(503, {}) if request.model == "one" and request.results else None
    )
    async with anthropic_adapter.steered(loop) as turn:
        await turn.client.beta.messages.tool_runner(
            model="x", max_tokens=9, messages=[HI], tools=[lookup], stream=stream
        ).until_done()
    assert [*dict.fromkeys(threads(llm))] == [
        *[("one", "create", 1), ("one", "continue", 1)],
        *[("two", "create", 3), ("two", "continue", 1)],
    ]


async def test_pydantic_ai_begins_a_new_thread_when_the_system_text_changes(steer, llm):
    models = {"m": Model(provider="anthropic", name="claude-sonnet-4-6", base_url=llm.url)}
    await steer.define(definition := Definition(name="d", model="m", models=models))
    loop = await steer.start("a", definition="d")
    agent = pydantic_ai.Agent(model_settings={"anthropic_previous_message_id": "auto"})
    history = None
    for text in "Be kind.", "Be kind.", "Be brief.":
        await steer.define(replace(definition, system=text))
        await loop.redefine()
        async with pydantic_adapter.steered(loop):
            history = (await agent.run("Hi", message_history=history)).all_messages()
    assert [sent[1:] for sent in threads(llm)] == [("create", 1), ("continue", 1), ("create", 5)]
    assert [each.body.get("system") for each in llm.requests] == ["Be kind.", None, "Be brief."]
    assert [turn.failure for turn in await collect(steer.turns("a"))] == [None] * 3
