"""Hand-written tool loops on the two plain SDKs, behind the same face as the frameworks."""

import asyncio
import inspect
import json
from functools import partial
from typing import NamedTuple

from openai.lib.streaming.chat import ChatCompletionStreamState

from loopsteer.client.adapters import anthropic as anthropic_adapter
from loopsteer.client.adapters import openai as openai_adapter

SCHEMA = {"type": "object", "properties": {}}


class Program(NamedTuple):
    tools: dict
    instructions: str | None = None
    hosted: bool = False


class Chat:
    def options(self, program, history):
        system = [{"role": "system", "content": program.instructions}] * bool(program.instructions)
        tools = [
            {"type": "function", "function": {"name": name, "parameters": SCHEMA}}
            for name in program.tools
        ]
        return {"messages": system + history, "tools": tools}

    def create(self, client):
        return client.chat.completions.create

    def joined(self, events):
        state = ChatCompletionStreamState()
        for event in events:
            assert event.choices, "a program that asked for no usage gets no empty chunk"
            state.handle_chunk(event)
        return state.current_completion_snapshot

    def read(self, answer):
        message = answer.choices[0].message
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
        return [message.model_dump(exclude_none=True)], calls

    def results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


class Responses:
    def options(self, program, history):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in program.tools]
        tools += [{"type": "web_search"}] * program.hosted
        return {"input": history, "instructions": program.instructions, "tools": tools}

    def create(self, client):
        return client.responses.create

    def joined(self, events):
        return events[-1].response

    def read(self, answer):
        calls = [
            (i.call_id, i.name, i.arguments) for i in answer.output if i.type == "function_call"
        ]
        return [item.model_dump(exclude_none=True) for item in answer.output], calls

    def results(self, results):
        return [{"type": "function_call_output", "call_id": id, "output": r} for id, r in results]


class Messages:
    def options(self, program, history):
        tools = [{"name": name, "input_schema": SCHEMA} for name in program.tools]
        tools += [{"type": "web_search_20250305", "name": "web_search"}] * program.hosted
        system = {"system": program.instructions} if program.instructions else {}
        return {"messages": history, "tools": tools, "max_tokens": 1024, **system}

    def create(self, client):
        return client.messages.create

    def joined(self, events):
        blocks = {e.index: e.content_block for e in events if e.type == "content_block_start"}
        for event in (event for event in events if event.type == "content_block_delta"):
            block, kind = blocks[event.index], event.delta.type.removesuffix("_delta")
            if kind == "input_json":
                block.input = json.loads(event.delta.partial_json)
            else:
                setattr(block, kind, (getattr(block, kind) or "") + getattr(event.delta, kind))
        return events[0].message.model_copy(update={"content": [*blocks.values()]})

    def read(self, answer):
        calls = [
            (b.id, b.name, json.dumps(b.input)) for b in answer.content if b.type == "tool_use"
        ]
        content = [block.model_dump(exclude_none=True) for block in answer.content]
        return [{"role": "assistant", "content": content}], calls

    def results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": r} for id, r in results]
        return [{"role": "user", "content": blocks}]


class Sdk:
    """It speaks the API of the model that its block began with."""

    def __init__(self, streamed):
        self.streamed = streamed

    def steered(self, loop, **options):
        take = self._take

        class Noting(self.adapter.steered):
            async def __aenter__(self):
                return take(await super().__aenter__())

            def __enter__(self):
                return take(super().__enter__())

        return Noting(loop, **options)

    def _take(self, turn):
        kinds = {"openai-responses": Responses, "anthropic": Messages}
        self._turn, self._api = turn, kinds.get(turn.model.api_format, Chat)()
        return turn

    def agent(self, *tools, instructions=None):
        return Program({tool.__name__: tool for tool in tools}, instructions)

    def own_choices(self):
        if isinstance(self._api, Chat):
            return {"reasoning_effort": "minimal"}
        return {
            "reasoning" if isinstance(self._api, Responses) else "output_config": {"effort": "low"}
        }

    def settings(self, **settings):
        return settings

    def with_web_search(self):
        return Program({}, hosted=True)

    def _ask(self, program, history, options):
        options = self._api.options(program, history) | options
        return self._api.create(self._turn.client)(model="own", stream=self.streamed, **options)

    async def run(self, program, history=None, within_budget=True, **options):
        history = [*(history or ()), {"role": "user", "content": "go"}]

        async def call(name, arguments):
            result = program.tools[name](**json.loads(arguments))
            return await result if inspect.isawaitable(result) else result

        async def result_of(id, name, arguments):
            work = partial(call, name, arguments)
            return id, await (self._turn.budget.run(name, work) if within_budget else work())

        while True:
            answer = await self._ask(program, history, options)
            if self.streamed:
                answer = self._api.joined([event async for event in answer])
            said, calls = self._api.read(answer)
            history += said
            if not calls:
                return history
            history += self._api.results(await asyncio.gather(*(result_of(*c) for c in calls)))

    def run_sync(self, program):
        history = [{"role": "user", "content": "go"}]
        while True:
            answer = self._ask(program, history, {})
            said, calls = self._api.read(self._api.joined([*answer]) if self.streamed else answer)
            history += said
            if not calls:
                return history
            run, tools = self._turn.budget.run, program.tools
            history += self._api.results([(id, run(name, tools[name])) for id, name, _ in calls])


class OpenAiSdk(Sdk):
    apis = ("openai", "openai-responses")
    adapter = openai_adapter


class AnthropicSdk(Sdk):
    apis = ("anthropic",)
    adapter = anthropic_adapter
