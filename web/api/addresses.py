"""Where each command and query is, and how a query is written in a URL."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ...events.commands import Command
from ...events.errors import ChangeError
from ...events.parsing import convert
from ...events.queries import GetHandle, Query

Q = TypeVar("Q", bound=Query)


def path_of(request: type[Command | Query]) -> str:
    thing = f"/v1/{request.about}s/{{name}}"
    if issubclass(request, Command):
        return f"{thing}/{request.verb}"
    if not request.about:
        return f"/v1/{request.what}"
    is_itself = request is GetHandle or request.what == request.about
    return thing if is_itself else f"{thing}/{request.what}"


def query_from(parameters: Iterable[tuple[str, str]], shape: type[Q]) -> Q:
    """Builds a query from a URL's parameters. A list, or a mapping's `key=value`, repeats one."""
    document: dict[str, Any] = {}
    for name, text in parameters:
        match field_types(shape).get(name):
            case inspect.CollectionType():
                document.setdefault(name, []).append(text)
            case inspect.DictType():
                key, equals, value = text.partition("=")
                if not equals:
                    raise ChangeError("bad_request", f"{name}: write key=value", field=name)
                document.setdefault(name, {})[key] = value
            case _ if name in document:
                raise ChangeError("bad_request", f"{name[:64]} is given twice", field=name[:64])
            case inspect.IntType() | inspect.FloatType() | inspect.BoolType():
                document[name] = text
                with suppress(msgspec.DecodeError):  # `convert` then names the bad field
                    document[name] = msgspec.json.decode(text, type=int | float | bool)
            case _:
                document[name] = text
    return convert(document, shape)


@cache
def field_types(shape: type[Query]) -> dict[str, inspect.Type]:
    """Each field's type, without the None of an optional one."""
    described = inspect.type_info(shape)
    assert isinstance(described, inspect.StructType)
    return {
        field.name: field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        for field in described.fields
    }
