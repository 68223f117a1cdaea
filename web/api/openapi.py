"""The OpenAPI document, made from the Structs."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import inspect

from ...events.commands import Command
from ...events.operations import ANSWERS, REPLIES, replies_to
from ...events.queries import Query
from ...events.replies import Refused
from ...events.subjects import NAME
from ..statuses import REFUSALS
from .addresses import field_types, path_of

_TEXT = {"type": "string"}
_NAME = {
    "name": "name",
    "in": "path",
    "required": True,
    "schema": _TEXT | {"pattern": f"^{NAME.pattern}$"},
}
_KEY = {"name": "Idempotency-Key", "in": "header", "description": "The command_id", "schema": _TEXT}
_REFUSED = {str(status): {"$ref": "#/components/responses/Refused"} for status in REFUSALS}
_EVENTS = {
    "operationId": "events",
    "summary": "The journal's records as server-sent events, each once and in order.",
    "parameters": [
        {"name": "Last-Event-ID", "in": "header", "schema": _TEXT},
        {"name": "after", "in": "query", "schema": _TEXT},
    ],
    "responses": {"200": {"description": "The stream", "content": {"text/event-stream": {}}}}
    | _REFUSED,
}


@cache
def document() -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components(
        [*REPLIES, *ANSWERS], ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for request in REPLIES:  # a command and a query may share a path
        paths.setdefault(path_of(request), {}).update(_operation(request, schemas))
    return {
        "openapi": "3.1.0",
        "info": {"title": "loopsteer", "version": version("loopsteer")},
        "security": [{"natsUser": []}, {"identityToken": []}, {}],
        "paths": paths | {"/v1/events": {"get": _EVENTS}},
        "components": {
            "schemas": schemas,
            "responses": {"Refused": {"description": "See error.kind"} | _json(Refused)},
            "securitySchemes": {
                "natsUser": {"type": "http", "scheme": "basic"},
                "identityToken": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
            },
        },
    }


def _operation(request: type[Command | Query], schemas: dict[str, Any]) -> dict[str, Any]:
    shared = {
        "description": schemas[request.__name__].get("description", ""),
        "responses": {"200": {"description": "The reply"} | _json(*replies_to(request))} | _REFUSED,
    }
    if issubclass(request, Command):
        own = {
            "operationId": f"cmd_{request.verb}",
            "tags": [f"{request.about}s"],
            "parameters": [_NAME, _KEY],
            "requestBody": {"required": True} | _json(request),
        }
        return {"post": own | shared}
    schema, types = schemas[request.__name__], field_types(request)
    parameters = [
        {"name": name, "in": "query", "required": name in schema["required"]}
        | (
            {"description": "key=value", "schema": {"type": "array", "items": _TEXT}}
            if isinstance(types[name], inspect.DictType)
            else {"schema": field}
        )
        for name, field in schema["properties"].items()
    ]
    named = [_NAME] if request.about else []
    return {
        "get": {"operationId": f"query_{request.what}", "parameters": named + parameters} | shared
    }


def _json(*shapes: type) -> dict[str, Any]:
    refs = [{"$ref": f"#/components/schemas/{shape.__name__}"} for shape in shapes]
    return {"content": {"application/json": {"schema": {"anyOf": refs} if refs[1:] else refs[0]}}}
