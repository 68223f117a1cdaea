"""The rules without a server: decisions go through the JSON codec, as in the journal."""

from collections import defaultdict

from loopsteer.domain import Fleet, Loop, RuntimeCatalog
from loopsteer.domain.binding import define
from loopsteer.events import decode_record
from loopsteer.events.commands import Start
from loopsteer.events.record import TYPES, digest, encode
from loopsteer.events.value import now
from loopsteer.projections import fold
from loopsteer.services.stamp import Stamp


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
        stamp = Stamp(
            actor="ana", reason="because", command_id=str(len(self.lines)), command_hash="0"
        )
        place = {
            "id": f"{aggregate}.{version}",
            "source": "/loopsteer",
            "subject": name,
            "version": version,
        }
        stored = encode(stamp.record(event, **place, time=now(), prev=self._digests.get(aggregate)))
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
        event = self.loops[name].collect()
        return event and self.journal(name, event)

    def change(self, *batch, name="a"):
        self.loops[name].change(self.fleet, batch)
        return self.commit(name)

    def redefine(self, name="a", **options):
        self.loops[name].redefine(self.fleet, **options)
        return self.commit(name)

    def sweep(self):
        for name, loop in self.loops.items():
            loop.align(self.fleet)
            while self.commit(name):
                loop.align(self.fleet)
