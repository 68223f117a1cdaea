"""What a shell or a hurried hand does to a command or a file."""

import gzip
import json

import pytest

from loopsteer.cli.commands.running import SAMPLE
from loopsteer.cli.fleet_file import load
from loopsteer.client import ChangeError
from loopsteer.events import limits
from tests.harness.processes import ROOT, loopsteer
from tests.harness.waiting import refused

TEXT = SAMPLE.read_text()
EXPORT = ROOT / "tests/samples/0.1.0/journal.jsonl"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["set", "a", "--mode", ""], "--base-mode"),
        (["set", "a", "--mode="], "--mode is empty"),
        (["set", "a", "--effort", "low", "--reason", " "], "--reason is empty"),
        (["set", "", "--effort", "low"], "loop is empty"),
        (["ls", "--server", ""], "--server is empty"),
        (["override", "o", "-l", "a=b", "-l", "", "--model", "m"], "is empty"),
        (["set", "a", "--mode", "work", "--mode", "review"], "--mode is given twice"),
        (["start", "a", "--definition", "d", "--model", "x", "--alias", "y"], "given twice"),
        (["set", "a", "--mode", "work", "--base-mode"], "not both"),
        (["start", "a", "--definition", "d", "-l", "team!=pay"], "is no label"),
    ],
)
def test_a_slip_is_wrong_usage_before_anything_is_sent(words, said):
    done = loopsteer(*words, "--json", url="nats://127.0.0.1:1")
    assert (done.returncode, said in json.loads(done.stdout)["error"]["message"]) == (2, True)


async def test_the_base_mode_is_asked_for_by_name_and_some_options_repeat(site, loop):
    await site.ask("cmd.set_mode.a.bob", {"mode": "review"})
    await site.cli("set", "a", "--base-mode", "--actor", "eve")
    said = json.loads(
        (await site.cli("history", "a", "--by", "bob", "--by", "eve", "--json")).stdout
    )
    assert [record["data"]["mode"] for record in said["records"]] == ["review", ""]


async def test_set_mentions_a_smaller_context_window(site, loop):
    smaller = await site.cli("set", "a", "--model", "backup", "--effort", "low", "--dry-run")
    assert "smaller context window (200,000 → 100,000 tokens)" in smaller.stdout
    assert "window" not in (await site.cli("set", "a", "--model", "fast")).stdout


def loaded(tmp_path, right, wrong):
    assert right in TEXT
    (file := tmp_path / "fleet.toml").write_text(TEXT.replace(right, wrong))
    return load(file)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('["lookup", "refund"]', '["lookup, refund"]', "list each tool"),
        ('["lookup"]', '["a,b"]', 'mode "review": the tool "a,b"'),
        ('["lookup", "refund"]', '["lookup, refund"]', "list each tool"),
        ("calls = 20", "calls = 0", "calls = 0 would become 100"),
        ('initial_mode = "work"', 'initial_mode = "work"\ntool_limits.parallel = 0', "become 8"),
        ('effort = "low"', 'effort = "none"', "would become the base's medium"),
        ('"openai"', '"OpenAI"', 'write "openai"'),
        ('"anthropic"', '"antropic"', 'write "anthropic"'),
        ('"openai"', '"openai"\napi_format = "responses"', 'write "openai-responses"'),
        ('"openai"', '"openai"\napi_format = "OpenAI_Chat"', 'write "openai-chat"'),
        ('"openai"', '"openai"\nbase_url = "https://h/v 1"', "has a space"),
        ('"openai"', '"vllm"\nbase_url = "http://vllm.svc:8000/v1"', "plain_http = true"),
        ('model = "balanced"', 'model = { provider = "OpenAI", name = "m" }', 'write "openai"'),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_the_cause(tmp_path, right, wrong, said):
    with pytest.raises(ChangeError) as raised:
        loaded(tmp_path, right, wrong)
    assert said in str(raised.value)


def test_spaces_around_a_name_or_a_url_are_not_meant(tmp_path):
    clean = loaded(tmp_path, '"openai"', '"openai"\nbase_url = "https://h/v1"')
    assert loaded(tmp_path, '"openai"', '" openai"\nbase_url = "https://h/v1 "') == clean
    assert loaded(tmp_path, '"refund"', '"refund "') == load(SAMPLE)


def test_plain_http_and_a_format_of_ones_own_are_taken(tmp_path):
    local = '"vllm"\nbase_url = "http://vllm.svc/v1"\nplain_http = true\napi_format = "gemini"'
    model = loaded(tmp_path, '"openai"', local).definitions["assistant"][1].models["backup"]
    assert (model.base_url, model.plain_http) == ("http://vllm.svc/v1", True)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (file := tmp_path / "huge.toml").open("wb") as huge:
        huge.truncate(100 * limits.FLEET_FILE)
    with refused("too_large"):
        load(file)


@pytest.mark.parametrize(
    ("name", "saved", "kind", "said"),
    [
        ("j.jsonl.gz", gzip.compress, None, "Proved"),
        ("j.jsonl.gz", lambda data: gzip.compress(data)[:-200], "bad_request", "no whole gzip"),
        ("j.jsonl", gzip.compress, "bad_request", ".gz"),
        ("j.jsonl", lambda data: data.decode().encode("utf-16"), "bad_request", "must be UTF-8"),
        ("j.jsonl", lambda data: data.decode().encode("utf-16-be"), "bad_request", "must be UTF-8"),
    ],
)
def test_an_intact_export_is_never_called_corrupt(tmp_path, name, saved, kind, said):
    (file := tmp_path / name).write_bytes(saved(EXPORT.read_bytes()))
    done = loopsteer("verify", file)
    assert (done.returncode, said in done.stdout + done.stderr) == (int(bool(kind)), True)
    assert done.stderr.endswith(f"[{kind}]\n" if kind else "")
