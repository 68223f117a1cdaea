"""What people type, save and paste."""

import csv
import io
import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import json, to_builtins

from loopsteer.cli.arguments import instant_of, labels_of, seconds_of
from loopsteer.cli.commands.running import SAMPLE
from loopsteer.cli.fleet_file import load
from loopsteer.cli.invocation import WrongUsage
from loopsteer.client import ChangeError
from loopsteer.wording.spreadsheet import as_text
from loopsteer.wording.values import safe
from tests.harness.cases import load as load_cases
from tests.harness.waiting import refused

TEXT = SAMPLE.read_text()


@pytest.fixture
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2026-12-31", "2026-12-30T23:00"),
        ("2026/12/31", "2026-12-30T23:00"),
        ("2026-12-31 UTC", "2026-12-31T00:00"),
        ("2026-12-31 14:05", "2026-12-31T13:05"),
        (" 2026-12-31  9:05 ", "2026-12-31T08:05"),
        ("2026-12-31t14:05:07.25z", "2026-12-31T14:05:07.25"),
        ("2026-12-31 14:05 utc", "2026-12-31T14:05"),
        ("2026-12-31 14:05 -0500", "2026-12-31T19:05"),
        ("2026-12-31T14:05+05:30", "2026-12-31T08:35"),
    ],
)
def test_times(in_berlin, typed, meant):
    assert instant_of(typed) == datetime.fromisoformat(meant).replace(tzinfo=UTC)


@pytest.mark.parametrize("typed", ["2h", "2 hours ago", "-2h", "1h60m", "120 min", "2H"])
def test_times_ago(typed):
    before = datetime.now(UTC)
    assert before <= instant_of(typed) + timedelta(hours=2) <= datetime.now(UTC)


@pytest.mark.parametrize("typed", ["01/02/2026", "2026-13-01", "soon", "", "2x", "999999999w"])
def test_what_is_no_time_says_what_would_be(typed):
    with pytest.raises(WrongUsage, match="write 2026-12-31"):
        instant_of(typed)


def test_times_of_today_and_yesterday():
    assert instant_of("9:05") == instant_of("today 09:05")
    assert instant_of("today").date() - instant_of("Yesterday").date() == timedelta(1)


def test_durations_and_labels():
    assert [seconds_of(text) for text in ("500ms", "1h30m", "1.5d", "0")] == [0.5, 5400, 129600, 0]
    assert labels_of(["a=b=c", "d="]) == {"a": "b=c", "d": ""}
    for bad in (
        lambda: seconds_of("2"),
        lambda: labels_of(["env"]),
        lambda: labels_of(["a=1,b=2"]),
        lambda: labels_of(["a=1", "a=2"]),
    ):
        with pytest.raises(WrongUsage):
            bad()


@pytest.mark.parametrize(
    "saved", ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), "\n\n" + TEXT.rstrip()]
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    prompt = ('"You handle refunds."', '"""You handle{}refunds."""')
    ending = "\r\n" if "\r" in saved else "\n"
    (tmp_path / "a.toml").write_bytes(saved.replace(prompt[0], prompt[1].format(ending)).encode())
    (tmp_path / "b.toml").write_text(TEXT.replace(prompt[0], prompt[1].format("\n")))
    assert load(tmp_path / "a.toml") == load(tmp_path / "b.toml")


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('model = "balanced"', "model = balanced", "line 20"),
        (
            'model = "balanced"',
            'model = "blanced"',
            'definitions.assistant: the model: "blanced" is no alias',
        ),
        (
            "tool_limits = { calls = 20 }",
            'tool_limits = { calls = "20" }',
            "definitions.assistant.modes[1].tool_limits.calls: Expected `int`",
        ),
        (
            "instructions",
            "instrutions",
            "definitions.assistant.modes[1].instrutions: unknown field",
        ),
        (
            'effort = "low"',
            'effort = "xhigh"',
            'definitions.assistant: mode "review": balanced supports',
        ),
        ('provider = "openai"', 'provider = ""', "models.backup: "),
        (
            'provider = "openai"',
            'provider = "openai"\nsampling.top_p = nan',
            "models.backup.sampling.top_p",
        ),
        ("[models.fast]", "[model.fast]", '"model" is no section'),
        ("definitions.assistant", 'definitions."a b"', '"a b" is no valid name'),
        (
            'effort = "medium"',
            'models = ["slow"]',
            'definitions.assistant.models: there is no [models] table "slow"',
        ),
        ("[models.fast]", "[catalogs.fast]", "double brackets"),
        ("[models.fast]", "[models.gpt-5.4]", '[models."gpt-5.4"]'),
        (TEXT, "# nothing", "nothing to apply"),
    ],
)
def test_a_mistake_is_told_with_its_file_place_and_cause(tmp_path, right, wrong, said):
    (file := tmp_path / "fleet.toml").write_text(TEXT.replace(right, wrong))
    with pytest.raises(ChangeError) as raised:
        load(file)
    assert str(raised.value).startswith(f"{file}: ")
    assert said in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_says_so(tmp_path, encoding):
    (file := tmp_path / "fleet.toml").write_bytes(
        TEXT.replace("refunds", "rückgaben").encode(encoding)
    )
    with pytest.raises(ChangeError, match="save the file as UTF-8"):
        load(file)


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.encode(to_builtins(value)).decode().replace("\x7f", "\\u007f")


def test_every_catalog_error_reaches_apply_with_its_file_and_entry(tmp_path):
    file, broken = (
        tmp_path / "fleet.toml",
        [c for c in load_cases("catalogs") if "error" in c["expect"]],
    )
    assert len(broken) > 50
    for case in broken:
        file.write_text(f"[catalogs]\nworkers = {inline(case['input']['entries'])}")
        with refused(case["expect"]["error"], field=case["expect"]["field"]) as raised:
            load(file)
        assert str(raised.value).startswith(
            f"{file}: catalogs.workers: entry {raised.value.index + 1} (agent type"
        )


def test_a_stray_character_is_named(tmp_path):
    (file := tmp_path / "fleet.toml").write_text(TEXT.replace('= "openai"', '=\u00a0"openai"'))
    with pytest.raises(ChangeError, match="NO-BREAK SPACE"):
        load(file)


def test_text_of_any_script_is_left_as_it_is():
    text = "返金\u3000済み, a\u200cb, 👩\u200d🔬"
    assert safe(text) == as_text(text) == text


def test_text_cannot_steer_a_terminal():
    assert safe("ok é \x1b[2J\r\n\x9b\u202e") == r"ok é \x1b[2J\r\n\x9b\u202e"


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-2", "@SUM(A1)", " =1", "\t=1", "007", "1e5", "1/2", "TRUE", "a;=1"]
)
def test_text_stays_text_in_a_spreadsheet(text):
    assert as_text(text) != text
    assert as_text(text).replace("'", "") == text
    for cell in next(csv.reader(io.StringIO(as_text(text)), delimiter=";")):
        assert cell[0] in "'a"


def test_plain_text_is_left_alone_in_a_spreadsheet():
    assert [as_text(t) for t in ("billing-7", "2 refunds, é", "")] == [
        "billing-7",
        "2 refunds, é",
        "",
    ]
