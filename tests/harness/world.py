"""The rules without a server: decisions go through the JSON codec, as in the journal."""

from collections import defaultdict
from functools import reduce

from loopsteer.domain import RuntimeCatalog
from loopsteer.domain.binding import define
from loopsteer.domain.fleet import Fleet
from loopsteer.domain.loop import Loop
from loopsteer.events import decode_record
from loopsteer.events.commands import Start
from loopsteer.events.record import TYPES, digest, encode
from loopsteer.events.subjects import Subjects
from loopsteer.events.value import now
from loopsteer.projections import fold
from loopsteer.services.writing.command_context import CommandContext


def replayed(kind, records):
    return reduce(kind.replay, records, None)


class World:
    def __init__(self, *definitions):
        self.fleet = Fleet()
        self.lines = []
        self.records = defaultdict(list)
        self.loops = {}
        self.handles = {}
        self._digests = {}
        for definition in definitions:
            self.define(definition)

    def journal(self, name, event):
        kind = TYPES[type(event)].split(".")[1]
        aggregate = f"{kind}.{name}"
        version = len(self.records[aggregate]) + 1
        context = CommandContext(
            actor="ana", reason="because", command_id=str(len(self.lines)), command_hash="0"
        )
        id, prev = f"{aggregate}.{version}", self._digests.get(aggregate)
        stored = encode(context.record(event, Subjects(), id, version, now(), prev))
        self._digests[aggregate] = digest(stored)
        self.lines.append(stored)
        self.records[aggregate].append(record := decode_record(stored))
        if kind == "loop":
            self.handles[name] = fold(self.handles.get(name), record)
        else:
            self.fleet.fold(record)
        return event

    def define(self, definition):
        self.journal(definition.name, define(definition))

    def publish(self, name, entries):
        self.journal(name, RuntimeCatalog(entries).published)

    def start(self, name="a", definition="assistant", **options):
        self.loops[name] = Loop.start(self.fleet, name, Start(definition=definition, **options))
        self.commit(name)
        return self.handles[name]

    def commit(self, name):
        event = self.loops[name].decided()
        return event and self.journal(name, event)

    def change(self, *batch, name="a"):
        self.loops[name].change(self.fleet, batch)
        return self.commit(name)

    def redefine(self, name="a", **options):
        self.loops[name].redefine(self.fleet, **options)
        return self.commit(name)

    def sweep(self):
        for name, loop in self.loops.items():
            while step := loop.next_step(self.fleet):
                loop.sweep(self.fleet, step)
                self.commit(name)
