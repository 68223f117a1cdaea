"""What people are told of an override's scope, and of a failing model."""

import pytest

from loopsteer.events.errors import ChangeError
from loopsteer.events.health import ModelReport
from loopsteer.events.override import Parts, Select, Terms
from loopsteer.wording.forms import refusal
from loopsteer.wording.models import trouble
from loopsteer.wording.overrides import summary
from loopsteer.wording.values import percent, plain


@pytest.mark.parametrize(
    ("endpoint", "loops"),
    [
        (None, "all loops"),
        ("https://eu.example.com", "the loops on a model at https://eu.example.com"),
        ("", "the loops on a model at the provider's own URL"),
    ],
)
def test_an_override_for_one_endpoint_names_it(endpoint, loops):
    terms = Terms(select=Select(all=True), set=Parts(model="fast"), when_base_url=endpoint)
    assert plain(summary(terms)) == f"model fast on {loops}"


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({"requests": 100, "failures": {"server": 1}, "silent": 1}, None),
        ({"requests": 4, "failures": {"auth": 3}}, "3 of 4 in the last minute (3 auth errors)"),
        ({"silent": 2}, "no answer has come to 2 requests"),
    ],
)
def test_a_model_with_no_failover_needs_attention_if_it_mostly_fails_or_hangs(figures, words):
    report = ModelReport(definition="d", alias="m", provider="p", name="n", base_url="", **figures)
    assert words in plain(trouble(report)) if words else trouble(report) is None


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("b is stopped; `start --restart` begins it afresh", "b is stopped."),
        ("b has no canary; --revision moves its loops", "b has no canary."),
        ("b has no mode x; its modes are y and z", "b has no mode x; its modes are y and z."),
    ],
)
def test_the_console_gives_no_advice_on_the_command_lines_options(message, said):
    assert refusal(ChangeError("bad_request", message)) == said


def test_a_few_failures_among_many_do_not_read_as_none():
    assert [percent(it, 0) for it in (0, 2 / 557, 0.01, 1)] == ["0%", "<1%", "1%", "100%"]
    assert [percent(it) for it in (0, 0.0001, 2 / 557)] == ["0.0%", "<0.1%", "0.4%"]
