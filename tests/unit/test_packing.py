"""A packed loop is the same loop, and a shelf finds it."""

from msgspec.structs import replace

from loopsteer.client import ChangeMode
from loopsteer.events.record import decode_record, encode
from loopsteer.projections.live.aggregates import Aggregates
from loopsteer.projections.live.packing import Packed, pack, unpack
from loopsteer.projections.live.shelf import Shelf
from tests.harness.samples import ASSISTANT
from tests.harness.world import World


def state(loop):
    own = {name: getattr(loop, name) for name in loop.__slots__ if not name.startswith("_")}
    aggregate = own.pop("aggregate")
    decided_on = aggregate.id, aggregate.version, aggregate.status, aggregate.handover_version
    return own, encode(loop.latest), loop.handle, aggregate.own, aggregate.basis.labels, decided_on


def test_a_loop_comes_back_as_it_was_after_every_kind_of_record():
    world = World(ASSISTANT)
    world.start(labels={"user": "00ff", "é": "\N{SNOWMAN}\n"})
    loop = world.loops["a"]
    for decide in (
        lambda: loop.change(world.fleet, [ChangeMode("review")], handover=True),
        lambda: loop.redefine(world.fleet, labels={"user": "new"}),
        lambda: loop.interrupt(["t1", "t2"]),
        lambda: loop.change(world.fleet, [ChangeMode("work")]),
        lambda: loop.stop(world.fleet),
        lambda: loop.finish_stopping(0),
    ):
        decide()
        assert world.commit("a")
    held = Aggregates()
    for position, line in enumerate(world.lines, 1):
        # Only text that is hexadecimal throughout, in lower case, may be halved.
        odd = ["", "0", "00ff", "00FF", "ab cd", "abxxcd", " abc ", "0" * 64][position - 1]
        record = replace(decode_record(line), commandid=odd, tracestate=odd)
        replayed = held.add(record.aggregate, position, record, line)
        if record.kind == "loop":
            assert state(unpack(pack(replayed))) == state(replayed)


def test_conversations_share_their_shape_and_take_few_bytes_of_their_own():
    world, held = World(ASSISTANT), Aggregates()
    for name in "ab":
        world.start(name, labels={"user": name}, keyed=True)
    for position, line in enumerate(world.lines, 1):
        held.add((record := decode_record(line)).aggregate, position, record, line)
    first, second = (pack(held.loop(name)) for name in "ab")
    assert (first.shape, second.labels) == (second.shape, {"user": "b"})
    assert len(first.own) < 150


def test_a_shelf_keeps_the_order_of_names_and_no_shape_that_is_unused(monkeypatch):
    shelf, names = Shelf(), ["a", "a-", "a0", "aa", "b"]
    for name in reversed(names):
        shelf.put(Packed(name, b"shape %d" % len(name), b"\0\xff"))
    (copy := Shelf()).load(shelf.save())
    for most, sampled in {5: (1, names), 2: (3, ["a", "aa"])}.items():
        monkeypatch.setattr("loopsteer.projections.live.shelf._SAMPLE", most)
        step, loops = copy.sample()
        assert (step, [name for name, _, _ in loops]) == sampled
    assert [loop.name for loop in copy.after("a", 2)] == ["a-", "a0"]
    assert (copy.find("a"), copy.find("ab")) == (Packed("a", b"shape 1", b"\0\xff"), None)
    assert [copy.take(name).name for name in ("a", "b")] == ["a", "b"]
    assert (len(shelf), len(copy), b"shape 1" in copy.save()[-1]) == (5, 3, False)
