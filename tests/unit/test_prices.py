"""What one request costs, in each shape in which its tokens are told."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from msgspec.structs import replace

from loopsteer.domain.estimates import estimate
from loopsteer.domain.prices import charge_for, cost_of, has_price, is_free, load_list_prices
from loopsteer.domain.tokens import Tokens
from loopsteer.events.model import Model, Price

AT = datetime(2027, 1, 2, 12, tzinfo=UTC)
OWN = Model(provider="acme", name="x", price=Price(input=3, output=15, cached_input=0.3))
HOUR = {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
WRITTEN = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000}
LARGE = {"input_tokens": 100_000, "output_tokens": 10_000}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
REASONED = {"completion_tokens_details": {"reasoning_tokens": 5000}}


def listed(text):
    provider, _, name = text.partition(" ")
    return Model(provider=provider, name=name)


GPT, SONNET = listed("openai gpt-5.4"), listed("anthropic claude-sonnet-4-6")


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        (listed("gemini gemini-2.5-pro"), CHAT | {"total_tokens": 6200}, 0.0405),
        (listed("gemini models/gemini-2.5-pro"), CHAT, 0.00225),
        (listed("xai grok-4"), CHAT | REASONED | {"total_tokens": 6100}, 0.0795),
        (listed("xai grok-4"), CHAT | REASONED, 0.0795),
        (listed("xai grok-4"), CHAT | REASONED | {"completion_tokens": 5100}, 0.0795),
        (GPT, LARGE | {"service_tier": "default"}, 0.4),
        (GPT, LARGE | {"service_tier": "priority"}, 0.8),
        (GPT, LARGE | {"service_tier": "flex"}, 0.2),
        (GPT, {"input_tokens": 272_000}, 0.68),
        (GPT, {"input_tokens": 300_000}, 1.5),
        (GPT, LARGE | {"input_tokens_details": {"cached_tokens": 80_000}}, 0.22),
        (listed("anthropic claude-opus-5-5"), LARGE | {"speed": "fast"}, 1.2),
        (SONNET, WRITTEN, 0.375),
        (SONNET, WRITTEN | HOUR, 0.6),
        (SONNET, LARGE | {"cache_read_input_tokens": 1_000_000}, 0.75),
        (SONNET, LARGE | {"server_tool_use": {"web_search_requests": 3}}, 0.48),
        (
            SONNET,
            LARGE | {"iterations": [LARGE | {"type": t} for t in ("compaction", "message")]},
            0.9,
        ),
        (OWN, WRITTEN, 0.375),
        (OWN, WRITTEN | HOUR, 0.6),
        (replace(OWN, price=Price(input=3, output=1, cache_write=4)), WRITTEN, 0.4),
        (replace(OWN, price=Price(input=3, output=1, cache_write_1h=7)), WRITTEN | HOUR, 0.7),
        (OWN, LARGE | {"input_token_details": {"cache_read": 100_000}}, 0.18),
        (OWN, {"input_tokens": 0, "output_tokens": 0}, 0),
    ],
)
def test_a_request_costs_what_its_provider_bills(model, usage, dollars):
    charge = charge_for(model, usage, AT)
    assert (charge.known_cost, charge.estimated) == (pytest.approx(dollars), 0)


def test_list_prices_agree_with_genai_prices_own_sums():
    pick = random.Random(1)
    models = [(p, m) for p in load_list_prices().providers for m in p.models]
    tiered = [(p, m) for p, m in models if "tiers" in str(m.prices).lower()]
    compared = 0
    for provider, model in pick.sample(models, 100) + pick.sample(tiered, 50):
        fresh, read, written, output = (pick.randrange(1, 150_000) for _ in range(4))
        usage = {"input_tokens": fresh + read + written, "output_tokens": output}
        usage |= {"cache_read_tokens": read, "cache_write_tokens": written}
        charge = charge_for(Model(provider=provider.id, name=model.id), usage, AT)
        if not charge.unpriced:
            theirs = genai_prices.calc_price(
                genai_prices.Usage(**usage),
                model.id,
                provider_id=provider.id,
                genai_request_timestamp=AT,
            )
            assert charge.cost == pytest.approx(float(theirs.total_price)), model.id
            compared += 1
    assert compared > 100


def test_a_request_is_priced_as_of_when_it_was_made():
    model, usage = listed("deepseek deepseek-chat"), {"input_tokens": 1_000_000}
    night, day = (datetime(2025, 6, 1, hour, tzinfo=UTC) for hour in (20, 10))
    assert [charge_for(model, usage, at).cost for at in (night, day)] == [0.135, 0.27]


def test_the_served_model_is_priced_if_it_is_known_and_else_the_declared_one():
    assert charge_for(listed("azure eu-prod"), LARGE, AT).known_cost is None
    assert charge_for(listed("azure eu-prod"), LARGE, AT, "gpt-5.4-2026-03-05").cost == 0.4
    assert charge_for(GPT, LARGE, AT, "gpt-4.1").cost == 0.28
    assert charge_for(GPT, LARGE, AT, "our-proxy").cost == 0.4


def test_an_advisor_is_priced_by_its_own_model():
    advice = LARGE | {"type": "advisor_message", "model": "claude-opus-5-5"}
    assert charge_for(SONNET, LARGE | {"iterations": [advice]}, AT).cost == pytest.approx(1.05)


@pytest.mark.parametrize(
    "usage",
    [
        None,
        {"inputTokens": 900, "outputTokens": 50},
        {"promptTokenCount": 900},
        {"total_tokens": 900},
        {"input_tokens": "900", "output_tokens": None},
        {"input_tokens": -1, "output_tokens": 2**60},
        {"input_tokens": True},
        {"by_step": {1: 900}},
    ],
)
def test_a_usage_that_cannot_be_read_is_unpriced_and_not_free(usage):
    charge = charge_for(OWN, usage, AT)
    assert (charge.known_cost, charge.unpriced) == (None, 1)
    assert charge_for(replace(OWN, price=Price(input=0, output=0)), usage, AT).known_cost == 0


def test_a_usage_that_is_read_in_part_costs_that_part_and_is_unpriced_too():
    charge = charge_for(OWN, {"input_tokens": 1_000_000, "outputTokens": 9}, AT)
    assert (charge.known_cost, charge.unpriced) == (3, 1)


def test_a_price_that_may_be_another_is_an_estimate():
    assert charge_for(OWN, LARGE | {"service_tier": "priority"}, AT).estimated == 1
    assert charge_for(SONNET, LARGE | {"service_tier": "priority"}, AT).estimated == 1
    summed = charge_for(GPT, {"input_tokens": 1_000_000, "requests": 10}, AT)
    assert (summed.cost, summed.estimated) == (2.5, 10)
    assert charge_for(GPT, {"input_tokens": 1000, "requests": 10}, AT).estimated == 0


def test_free_is_told_from_unpriced():
    free, by_page = listed("openrouter openai/gpt-oss-20b:free"), listed("mistral mistral-ocr-2503")
    assert [(has_price(m), is_free(m)) for m in (free, GPT, by_page, listed("acme x"))] == [
        *((True, True), (True, False), (False, False), (False, False))
    ]


def test_no_more_is_cached_than_was_sent():
    assert cost_of(OWN, Tokens(input=1e6, cached=9e6)) == 0.3


def test_an_estimate_keeps_what_was_told_and_does_not_take_an_image_for_text():
    image = {"type": "image_url", "image_url": {"url": "data:" + "x" * 10**6}}
    body = {"model": "m", "messages": [{"content": ["word" * 500, image]}]}
    assert estimate({}, body, 400) == {"input_tokens": 1500, "output_tokens": 100}
    told = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 1}
    assert Tokens.of(estimate(told, body, 400)) == Tokens(input=10, cached=3, output=100)
