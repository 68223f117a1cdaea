"""Providers and prices, as people type them."""

import pytest

from loopsteer.cli.fleet_file import load
from tests.harness.waiting import refused

GPT = 'provider = "openai"\nname = "gpt-4o"\n'


@pytest.fixture
def check(tmp_path):
    def check(model):
        (tmp_path / "fleet.toml").write_text(f'[models.m]\n{model}\n[definitions.d]\nmodel = "m"')
        return load(tmp_path / "fleet.toml")

    return check


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ('name = "m"\nprovider = "DeepSeek"', 'write "deepseek"'),
        ('name = "m"\nprovider = "Open Router"', 'write "openrouter"'),
        ('name = "m"\nprovider = "mistralai"', 'write "mistral"'),
        ('name = "m"\nprovider = "DeepSeek"\nbase_url = "https://api.deepseek.com/v1"', "deepseek"),
        ('name = "m"\nprovider = "Azure"\nbase_url = "https://x.example.com"', 'write "azure"'),
        (GPT + "price = { input = 2.5e-06, output = 1e-05 }", "write 2.5"),
        (GPT + "price = { input = 2.5, output = 10, cached_input = 1.25e-06 }", "write 1.25"),
        (GPT + "price = { input = 0.0025, output = 0.01 }", "a thousand tokens"),
        ('name = "m"\nprovider = "\uff47roq"', 'write "groq"'),
        (GPT + "price = { input = 2,5, output = 10 }", "digits and a point"),
        (GPT + "price = { input = .25, output = 10 }", "digits and a point"),
        (GPT + "price = {\ninput = 3,\noutput = 15,\n}", "on one line"),
        (GPT + "```", "Markdown"),
        (GPT + '[definitions.e]\nsystem_file = "prompts\\a.md"', "a path with /"),
        (GPT + '[definitions.e]\nsystem_file = "prompts\\new.md"', "a path with /"),
    ],
)
def test_a_slip_is_refused_with_what_to_write(check, model, advice):
    with refused("bad_request") as refusal:
        check(model)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "model",
    [
        'name = "m"\nprovider = "acme"\nprice = { input = 0.01, output = 0.02 }',
        'name = "m"\nprovider = "DeepSeek"\nbase_url = "https://gateway.example.com"',
        GPT + "price = { input = 0, output = 0 }",
        GPT + "price = { input = 0.05, output = 0.4, cached_input = 0.0028 }",
    ],
)
def test_what_may_be_meant_is_taken(check, model):
    assert [*check(model).definitions] == ["d"]
