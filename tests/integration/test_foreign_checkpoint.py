"""Another journal's checkpoint is told apart from tampering."""

import json

import pytest

from loopsteer.projections import Checkpoint, Verifier
from loopsteer.projections.checkpoint import VerificationError
from tests.harness.processes import ROOT

SAMPLES = ROOT / "tests/samples"


def verified(lines, checkpoint: Checkpoint | None = None):
    verifier = Verifier(checkpoint)
    for place, line in enumerate(lines, 1):
        verifier.add(place, line)
    return verifier.finish()


def test_only_a_journal_with_nothing_in_common_is_called_another():
    ours, theirs = (
        (SAMPLES / release / "journal.jsonl").read_bytes().splitlines()
        for release in ("0.1.0", "0.2.0")
    )
    first_edited = [ours[0].replace(b'"time":"2', b'"time":"1'), ours[1]]
    for lines, covered, kind in (
        (theirs, ours[:3], "journal_replaced"),
        (theirs[:3], ours, "journal_replaced"),
        (first_edited, ours[:2], "journal_corrupt"),
        (ours[:3], ours, "journal_corrupt"),
        ([], ours, "journal_corrupt"),
    ):
        with pytest.raises(VerificationError) as raised:
            verified(lines, verified(covered))
        assert raised.value.kind == kind


async def test_verify_says_so_although_the_turns_differ_first(site, loop, tmp_path):
    async with loop.turn():
        pass
    file, theirs = tmp_path / "checkpoint.json", SAMPLES / "0.2.0"
    file.write_text((await site.cli("checkpoint", check=True)).stdout)
    exports = theirs / "journal.jsonl", "--turns", theirs / "turns.jsonl"
    done = await site.cli("verify", *exports, "--checkpoint", file, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (1, "journal_replaced")
    done = await site.cli("verify", "--checkpoint", theirs / "checkpoint.json")
    assert "Or else the checkpoint is of another journal" in done.stderr  # it has no samples
