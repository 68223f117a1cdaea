"""Strict reading of what people and programs send.

The Structs ignore unknown fields, so that old readers survive new records. Input is held to more:
a misspelt field would be a change that silently did not happen.
"""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import inspect

from . import limits
from .errors import ChangeError, listed, quoted

T = TypeVar("T")


def parse(body: bytes, shape: type[T]) -> T:
    try:
        document = msgspec.json.decode(body)
    except RecursionError:
        raise ChangeError("bad_request", "the body is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        why = str(error) if body else "it is empty; send {} if there is nothing to say"
        raise ChangeError("bad_request", f"the body is not JSON: {why}") from None
    return convert(document, shape)


def convert(document: object, shape: type[T], place: str = "") -> T:
    """Raises `bad_request`, whose `field` is the path from `place` to the fault."""
    _refuse_unknown(document, _described(cast(type, shape)), place)
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        why, _, path = str(error).partition(" - at `$")
        field = place + path.removesuffix("`")
        if "missing required field `" in why:
            field += "." + why.split("`")[1]
        if why.startswith("Invalid enum value"):
            why = f"{why[:100]}; use one of {listed(_choices(shape, path))}"
        raise _bad_request(field, why) from None


def _bad_request(field: str, why: str, allowed: list[str] | None = None) -> ChangeError:
    field = field.removeprefix(".")[:256]
    message = f"{field or 'the body'}: {why}"
    return ChangeError("bad_request", message, field=field or None, allowed=allowed)


def _refuse_unknown(value: Any, shape: inspect.Type, path: str, depth: int = 0) -> None:
    if type(value) not in (dict, list):
        return
    match shape:
        case inspect.StructType() if type(value) is dict:
            fields = _fields(shape.cls)
            for name, item in value.items():
                if name not in fields:
                    why = f"unknown field {quoted(name)}; the fields here are {listed([*fields])}"
                    raise _bad_request(f"{path}.{name[:64]}", why, [*fields])
                if type(item) in (dict, list):
                    _refuse_unknown(item, fields[name], f"{path}.{name}")
        case inspect.CollectionType() if type(value) is list:
            for index, item in enumerate(value):
                _refuse_unknown(item, shape.item_type, f"{path}[{index}]")
        case inspect.DictType() if type(value) is dict:
            for name, item in value.items():
                _refuse_unknown(item, shape.value_type, f"{path}.{name[:64]}")
        case inspect.UnionType():
            for member in shape.types:
                _refuse_unknown(value, member, path)
        case inspect.AnyType():
            if depth >= limits.NESTING:
                raise _bad_request(path, f"nested more than {limits.NESTING} deep")
            for item in value.values() if type(value) is dict else value:
                _refuse_unknown(item, shape, path, depth + 1)


@cache
def _described(shape: type) -> inspect.Type:
    return inspect.type_info(shape)


@cache
def _fields(struct: type) -> dict[str, inspect.Type]:
    described = _described(struct)
    assert isinstance(described, inspect.StructType)
    return {field.encode_name: field.type for field in described.fields}


def _choices(shape: type, path: str) -> list[str]:
    """The values of the Literal field that `path` ends in; no two such fields share a name."""
    name = path.removesuffix("`").rpartition(".")[2]
    _, structs = msgspec.json.schema_components([shape])
    fields = (struct["properties"].get(name, {}) for struct in structs.values())
    sorts = (sort for field in fields for sort in field.get("anyOf", [field]))
    return next((sort["enum"] for sort in sorts if "enum" in sort), [])
