"""Prints the AsyncAPI 3 document, made from the Structs. `make asyncapi` saves it."""

import json
from importlib.metadata import version
from typing import Any

import msgspec

from loopsteer.events import commands, queries
from loopsteer.events.operations import ANSWERS, REPLIES, replies_to
from loopsteer.events.record import OLDER_TYPES, TURN_KINDS, TYPES, Record
from loopsteer.services.jetstream.bundles import BUNDLE, BUNDLE_TYPE

KINDS = {event.__name__: name.split(".")[1] for event, name in TYPES.items()}
EVENTS = {kind: [event for event in KINDS if KINDS[event] == kind] for kind in KINDS.values()}
PARAMETERS = {
    "name": {"description": "1 to 128 letters, digits, _ and -"},
    "actor": {
        "description": "Who is asking. It may span several tokens, as an e-mail address does"
    },
    "kind": {"enum": [kind for kind in EVENTS if kind not in TURN_KINDS]},
}


def ref(*path: str) -> dict[str, str]:
    return {"$ref": "#/" + "/".join(path)}


def channel(address: str, messages: list[str]) -> dict[str, Any]:
    used = {name: about for name, about in PARAMETERS.items() if f"{{{name}}}" in address}
    found = {
        "address": address,
        "messages": {m: ref("components", "messages", m) for m in messages},
    }
    return found | ({"parameters": used} if used else {})


def document() -> dict[str, Any]:
    shapes = [*REPLIES, *ANSWERS]
    (envelope, *_), schemas = msgspec.json.schema_components(
        [Record[Any], *shapes, *TYPES], ref_template="#/components/schemas/{name}"
    )
    messages = {s.__name__: {"payload": ref("components", "schemas", s.__name__)} for s in shapes}
    for event, name in TYPES.items():
        names = [name, *(older for older, read_as in OLDER_TYPES.items() if read_as is event)]
        own = {"type": {"enum": names}, "data": ref("components", "schemas", event.__name__)}
        messages[event.__name__] = {
            "name": name,
            "payload": {"allOf": [envelope, {"properties": own}]},
        }

    held = [ref("components", "messages", e, "payload") for k in TURN_KINDS for e in EVENTS[k]]
    records = {"properties": {"records": {"type": "array", "items": {"oneOf": held}}}}
    own = {"type": {"enum": [BUNDLE_TYPE]}, "data": records}
    messages["Bundle"] = {
        "name": BUNDLE_TYPE,
        "payload": {"allOf": [envelope, {"properties": own}]},
    }

    channels = {
        "events": channel(
            "loopsteer.events.{kind}.{name}", [e for e in KINDS if KINDS[e] not in TURN_KINDS]
        ),
        "turns": channel("loopsteer.turns.{name}", EVENTS["turn"]),
        "leases": channel("loopsteer.turns.lease.{name}", EVENTS["lease"]),
        "scores": channel("loopsteer.turns.score.{name}", EVENTS["score"]),
        "bundles": channel(f"loopsteer.turns.{BUNDLE}", ["Bundle"]),
    }
    operations: dict[str, Any] = {
        name: {"action": "send", "channel": ref("channels", name)} for name in channels
    }
    channels["replies"] = channel("", [answer.__name__ for answer in ANSWERS]) | {"address": None}
    addresses: dict[type, str] = {
        c: f"cmd.{verb}.{{name}}.{{actor}}" for verb, c in commands.COMMANDS.items()
    }
    for what, query in queries.QUERIES.items():
        addresses[query] = f"query.{what}.{{name}}" if query.about else f"query.{what}"
    for request, address in addresses.items():
        key = "_".join(address.split(".")[:2])
        channels[key] = channel(f"loopsteer.{address}", [request.__name__])
        possible = [*(reply.__name__ for reply in replies_to(request)), "Refused"]
        operations[key] = {
            "action": "receive",
            "summary": request.__doc__,
            "channel": ref("channels", key),
            "reply": {
                "channel": ref("channels", "replies"),
                "messages": [ref("channels", "replies", "messages", name) for name in possible],
            },
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "loopsteer", "version": version("loopsteer")},
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:4222", "protocol": "nats"}},
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": schemas},
    }


if __name__ == "__main__":
    print(json.dumps(document(), indent=1))
