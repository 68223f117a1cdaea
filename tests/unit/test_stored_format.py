"""The committed sample journals, read whole, and every way to tamper with one."""

import hashlib
import json
import subprocess
import sys

import msgspec
import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from loopsteer.events import decode_record
from loopsteer.events.record import OLDER_TYPES, TYPES
from loopsteer.projections import History, replay
from tests.harness.processes import ROOT, loopsteer

SAMPLES = sorted(folder for folder in (ROOT / "tests/samples").iterdir() if folder.is_dir())
FIRST = SAMPLES[0]


def lines_of(file):
    return file.read_bytes().splitlines()


ALL_LINES = [
    line for folder in SAMPLES for file in folder.glob("*.jsonl") for line in lines_of(file)
]


def test_the_samples_hold_every_record_type():
    assert {decode_record(line).type for line in ALL_LINES} == {*TYPES.values(), *OLDER_TYPES}


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_a_sample_folds_into_the_handles_that_its_release_gave(folder):
    history = History()
    for record in replay(lines_of(folder / "journal.jsonl")):
        if record.kind == "loop":
            history.add(record)
    for then in json.loads((folder / "handles.json").read_bytes())["handles"]:
        assert (
            json.loads(msgspec.json.encode(history.handles.pop(then["id"]))).items() >= then.items()
        )
    assert not history.handles


def test_no_stored_field_is_dropped_in_reading():
    for line in ALL_LINES:
        assert json.loads(msgspec.json.encode(decode_record(line))) == json.loads(line)


def test_the_official_cloudevents_package_parses_every_record():
    for line in ALL_LINES:
        event, record = JSONFormat().read(CloudEvent, line), decode_record(line)
        assert (event.get_id(), event.get_time(), event.get_data()) == (
            record.id,
            record.time,
            json.loads(line)["data"],
        )


def test_a_reader_ignores_fields_from_a_later_release():
    line = ALL_LINES[0]
    assert decode_record(
        line.replace(b'"data":{', b'"later":1,"data":{"newer":[],')
    ) == decode_record(line)


def of_loop(lines):
    return [n for n, line in enumerate(lines) if b'"id":"loop.billing-7.' in line]


def byte_changed(lines):
    at = of_loop(lines)[1]
    lines[at] = lines[at].replace(b'"actor":"ana', b'"actor":"anb')
    return f"line {at + 1})"


def last_record_changed(lines):
    lines[-1] = lines[-1].replace(b'"time":"2', b'"time":"1')
    return "not the ones in the checkpoint"


def line_dropped(lines):
    del lines[of_loop(lines)[1]]
    return f"line {of_loop(lines)[1] + 1}, loop.billing-7"


def lines_swapped(lines):
    _, one, other, *_ = of_loop(lines)
    lines[one], lines[other] = lines[other], lines[one]
    return f"line {one + 1}, loop.billing-7"


def tail_cut(lines):
    del lines[-1]
    return "the end was cut"


def loop_removed(lines):
    for at in reversed(of_loop(lines)):
        del lines[at]
    return "records were removed"


def loop_rewritten(lines):
    previous = None
    for at in of_loop(lines):
        record = (
            json.loads(lines[at]) | {"actor": "mallory"} | ({"prev": previous} if previous else {})
        )
        lines[at] = json.dumps(record, separators=(",", ":")).encode()
        previous = hashlib.sha256(lines[at]).hexdigest()
    return "not the ones in the checkpoint"


def line_cut_off(lines):
    lines[-1] = lines[-1][:-20]
    return f"line {len(lines)} ("


def no_export(lines):
    lines[:] = [b"name,mode", b"a,work"]
    return "line 1 is cut off, or is no loopsteer record"


def verify(file, data):
    file.write_bytes(data)
    return loopsteer(
        "verify", file, "--checkpoint", FIRST / "checkpoint.json", url="nats://127.0.0.1:1"
    )


@pytest.mark.parametrize(
    "tamper",
    [
        byte_changed,
        last_record_changed,
        line_dropped,
        lines_swapped,
        tail_cut,
        loop_removed,
        loop_rewritten,
        line_cut_off,
        no_export,
    ],
)
def test_tampering_is_found_and_placed(tmp_path, tamper):
    lines = lines_of(FIRST / "journal.jsonl")
    said = tamper(lines)
    done = verify(tmp_path / "export", b"\n".join(lines))
    assert (done.returncode, said in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("start", "ending"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n"), (b"\n", b"\n \r\n")]
)
def test_an_untouched_export_verifies_however_it_was_saved(tmp_path, start, ending):
    done = verify(
        tmp_path / "export", start + ending.join(lines_of(FIRST / "journal.jsonl")) + ending
    )
    assert (done.returncode, "Not proved" in done.stdout) == (0, False)


def test_the_asyncapi_document_has_not_drifted():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/asyncapi.py"])
    assert json.loads(made) == json.loads((ROOT / "docs/asyncapi.json").read_bytes()), (
        "run make asyncapi"
    )


def test_a_star_in_a_revision_that_was_stored_earlier_is_still_a_letter():
    line = next(line for line in lines_of(FIRST / "journal.jsonl") if b'"lookup"' in line)
    mode = decode_record(line.replace(b'"lookup"', b'"look*"')).data.definition.modes[0]
    assert ("look*" in mode.allowed, "lookup" in mode.allowed) == (True, False)


def started_with(**data):
    record = next(json.loads(line) for line in ALL_LINES if b"loop.started" in line)
    return json.dumps(record | {"data": record["data"] | data}).encode()


@pytest.mark.parametrize("modes", [1, 5000])
def test_loops_that_differ_only_in_their_labels_share_the_rest(modes):
    one, other = (
        decode_record(started_with(labels={"team": team}, modes=["mode"] * modes)).data
        for team in "ab"
    )
    assert (one.labels, other.labels) == ({"team": "a"}, {"team": "b"})
    assert one.modes is other.modes
    with pytest.raises(TypeError, match="immutable"):
        one.labels["team"] = "c"


@pytest.mark.parametrize("labels", [None, {"team": 7}])
def test_an_unreadable_label_is_named(labels):
    with pytest.raises(ValueError, match=r"\$\.labels"):
        decode_record(started_with(labels=labels))
