"""Every way to tamper with turn records, and what retention may take without it."""

import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopsteer.events.value import now
from loopsteer.projections import TurnVerifier, VerificationError, turn_verification
from loopsteer.projections.checkpoint import TurnsCheckpoint
from tests.harness.processes import ROOT, loopsteer

OLD, NEW = ROOT / "tests/samples/0.1.0", ROOT / "tests/samples/0.2.0"
START = next(
    line for line in (NEW / "turns.jsonl").read_bytes().splitlines() if b"turn.started" in line
)


def verify(tmp_path, lines, folder=NEW, checkpoint=True):
    (tmp_path / "turns").write_bytes(b"\r\n".join(lines))
    options = ["--checkpoint", folder / "checkpoint.json"] * checkpoint
    files = folder / "journal.jsonl", "--turns", tmp_path / "turns"
    return loopsteer("verify", *files, *options, url="nats://127.0.0.1:1")


def changed(line, **data):
    record = json.loads(line)
    return json.dumps(record | {"data": record["data"] | data}, separators=(",", ":")).encode()


def at(lines, text):
    return next(n for n, line in enumerate(lines) if text in line)


def edited(lines):
    lines[n] = changed(lines[n := at(lines, b"turn.ended")], served_model="another")


def first_removed(lines):
    del lines[0]


def one_removed(lines):
    del lines[at(lines, b"turn.ended")]


def end_cut(lines):
    del lines[-1]


def all_removed(lines):
    lines.clear()


def swapped(lines):
    lines[1:3] = lines[2], lines[1]


def put_first(lines):
    lines.insert(0, changed(START, turn="forged"))


def put_between(lines):
    lines.insert(2, changed(START, turn="forged"))


def put_last(lines):
    lines.append(changed(START, turn="forged"))


@pytest.mark.parametrize(
    "tamper",
    [
        edited,
        first_removed,
        one_removed,
        end_cut,
        all_removed,
        swapped,
        put_first,
        put_between,
        put_last,
    ],
)
def test_tampering_is_found(tmp_path, tamper):
    tamper(lines := (NEW / "turns.jsonl").read_bytes().splitlines())
    done = verify(tmp_path, lines)
    assert (done.returncode, "journal_corrupt" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("pin", "said"),
    [({"version": 99}, "journal lacks"), ({"record_hash": "0" * 64}, "another hash")],
)
def test_a_turn_that_pins_what_the_journal_lacks_needs_no_checkpoint(tmp_path, pin, said):
    done = verify(tmp_path, [changed(START, turn="forged", **pin)], checkpoint=False)
    assert (done.returncode, said in done.stderr, "forged" in done.stderr) == (1, True, True)


@pytest.mark.parametrize("folder", [OLD, NEW], ids=lambda folder: folder.name)
def test_genuine_turns_verify_and_an_old_checkpoint_stays_good(tmp_path, folder):
    done = verify(tmp_path, (folder / "turns.jsonl").read_bytes().splitlines(), folder)
    assert done.returncode == 0, done.stderr
    assert ("a checkpoint which covers turns" in done.stdout) == (folder == OLD)


def days_ago(days):
    record = json.loads(changed(START, turn=f"t{days}"))
    return json.dumps(record | {"time": (now() - timedelta(days=days - 0.5)).isoformat()}).encode()


DAYS = [days_ago(days) for days in range(40, 0, -1)]


def fed(verifier, lines):
    for number, line in enumerate(lines, 1):
        verifier.add(number, line)
    verifier.finish()
    return verifier


@given(st.sampled_from([4, 9, 64]), st.integers(0, 40), st.integers(1, 45), st.integers(0, 39))
def test_retention_explains_only_what_is_old_enough(segments, gone, days, victim):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(turn_verification, "MOST_SEGMENTS", segments)
        made = fed(TurnVerifier(expecting=40), DAYS).segments
    checkpoint = TurnsCheckpoint(segments=made, as_of=now(), retention=days * 86400)
    expired, size = max(40 - days, 0), made[0].records
    if gone <= expired:
        verifier = fed(TurnVerifier(checkpoint), DAYS[gone:])
        assert (verifier.expired, verifier.proved > 40 - gone - size) == (gone, True)
    elif gone >= expired + size:
        with pytest.raises(VerificationError):
            fed(TurnVerifier(checkpoint), DAYS[gone:])
    if victim >= max(gone, expired) + size:
        with pytest.raises(VerificationError):
            fed(TurnVerifier(checkpoint), DAYS[gone:victim] + DAYS[victim + 1 :])
