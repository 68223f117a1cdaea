"""What `verify` finds in a journal's lines, and where it says that the fault is."""

import json

import pytest

from loopsteer.client import ChangeMode
from loopsteer.events.record import digest
from loopsteer.projections import TurnVerifier, VerificationError, Verifier, replay
from tests.harness.processes import ROOT
from tests.harness.samples import ASSISTANT
from tests.harness.world import World

TURNS = (ROOT / "tests/samples/0.2.0/turns.jsonl").read_bytes().splitlines()
TURN = next(line for line in TURNS if b"turn.started" in line)


@pytest.fixture
def lines():
    """A definition, and three records of the loop `a`."""
    world = World(ASSISTANT)
    world.start()
    world.change(ChangeMode("review"))
    world.change(ChangeMode("work"))
    return world.lines


def edited(line, **fields):
    return json.dumps(json.loads(line) | fields, separators=(",", ":")).encode()


def checkpoint_of(lines, **options):
    verifier = Verifier(**options)
    for place, line in enumerate(lines, 1):
        verifier.add(place, line)
    return verifier.finish()


def fault(check, *arguments, **options):
    with pytest.raises(VerificationError) as raised:
        [*check(*arguments, **options)]
    assert raised.value.kind == "journal_corrupt"
    return raised.value


@pytest.mark.parametrize(
    ("spoil", "place", "said"),
    [
        (lambda ls: [*ls[:2], ls[3]], 3, "version 3 where 2 is due"),
        (lambda ls: [*ls, ls[3]], 5, "version 3 where 4 is due"),
        (lambda ls: [*ls[:2], edited(ls[2], actor="eve"), ls[3]], 4, "version 2 is at line 3"),
        (lambda ls: [*ls[:3], edited(ls[3], id="loop.b.3")], 4, "do not name this aggregate"),
        (lambda ls: [*ls[:3], ls[3][:-9]], 4, "is cut off"),
        (lambda ls: [edited(ls[2], id="loop.a.1", version=1, prev=None)], 1, "be the first"),
    ],
    ids=["removed", "repeated", "edited", "misnamed", "cut off", "no start"],
)
def test_a_break_in_a_chain_is_found_with_its_line_and_its_loop(lines, spoil, place, said):
    found = fault(replay, spoil(lines))
    assert (found.position, found.field, said in found.message) == (place, "loop.a", True)


def test_a_record_must_have_a_name_that_a_loop_can_have(lines):
    assert "names no" in fault(replay, [edited(lines[1], id="loop.a b.1", subject="a b")]).message


def test_only_a_checkpoint_finds_a_cut_end_or_an_edited_last_record(lines):
    checkpoint = checkpoint_of(lines)
    for spoiled in lines[:-1], [*lines[:-1], edited(lines[-1], actor="eve")]:
        assert len([*replay(spoiled)]) == len(spoiled)
        fault(replay, spoiled, checkpoint)
    for fitting in checkpoint, checkpoint_of(lines[:2]):
        assert len([*replay(lines, fitting)]) == 4


def test_an_export_is_read_however_it_was_saved_but_an_empty_one_takes_force(lines):
    saved = [b"\xef\xbb\xbf" + lines[0], b" \r\n", *(line + b"\r\n" for line in lines[1:])]
    assert len([*replay(saved, checkpoint_of(lines))]) == 4
    assert [*replay([], force=True)] == []
    with pytest.raises(VerificationError, match="no records"):
        [*replay([b"\n"])]


def test_the_two_exports_are_not_taken_for_each_other(lines):
    assert "--turns" in fault(replay, [TURN]).message
    assert "--turns" in fault(TurnVerifier().add, 1, lines[0]).message


@pytest.mark.parametrize(("version", "said"), [(3, "another hash"), (4, "the journal lacks")])
def test_a_turn_must_pin_a_record_that_the_journal_has(lines, version, said):
    def pins(version):
        data = json.loads(TURN)["data"] | {"turn": "t7", "version": version}
        turn = edited(TURN, subject="a", data=data | {"record_hash": digest(lines[2])})
        (turns := TurnVerifier()).add(1, turn)
        return turns.pins

    assert checkpoint_of(lines, pins=pins(2)).records == 4
    found = fault(checkpoint_of, lines, pins=pins(version))
    assert (found.field, said in found.message, "turn t7" in found.message) == ("loop.a", 1, 1)


def test_a_checkpoint_of_turns_has_at_most_1024_segments_of_one_size():
    turns = TurnVerifier(expecting=2048)
    for place, line in enumerate(TURNS[:7], 1):
        turns.add(place, line)
    turns.finish()
    assert ([segment.records for segment in turns.segments], turns.records) == ([3, 3, 1], 7)
