"""The base of every Struct on the wire, and what keeps one immutable."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from inspect import get_annotations
from operator import attrgetter
from typing import Annotated, Any, ClassVar, NoReturn, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import force_setattr

K = TypeVar("K")
V = TypeVar("V")
S = TypeVar("S", bound="Value")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
Instant = Annotated[datetime, msgspec.Meta(tz=True)]


class Value(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable, and written without the fields that hold their default."""

    _collections: ClassVar[tuple[str, ...]] = ()  # the fields typed as a Mapping or a Sequence

    def __init_subclass__(cls) -> None:
        """Freezes a Struct's collections. One with its own `__post_init__` must call `freeze`."""
        super().__init_subclass__()
        for field, hint in get_annotations(cls).items():
            if {Mapping, Sequence} & {get_origin(each) for each in (hint, *get_args(hint))}:
                cls._collections += (field,)
        if cls._collections and not hasattr(cls, "__post_init__"):
            cls.__post_init__ = freeze  # type: ignore[attr-defined]


class FrozenDict(dict[K, V]):
    """A dict that cannot change. msgspec and json write it like any other."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is immutable")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


EMPTY: Mapping[str, Any] = FrozenDict()


def freeze(value: Value) -> None:
    """Swaps the lists and dicts that a Struct was given for immutable copies."""
    for field in value._collections:
        held = getattr(value, field)
        if type(held) is list:
            force_setattr(value, field, tuple(held))
        elif type(held) is dict:
            force_setattr(value, field, FrozenDict(held) if held else EMPTY)


def unset(value: Value, **defaults: object) -> None:
    """Sets empty or default-valued fields to their default objects, so that msgspec omits them."""
    for field, default in defaults.items():
        held = getattr(value, field)
        if held is not default and held in (default, ""):
            force_setattr(value, field, default)


def fields_of(source: object, shape: type[Value]) -> dict[str, Any]:
    """The fields that `shape` has, taken from something that has at least those."""
    names, read = _shared_fields(shape, shape)
    return dict(zip(names, read(source), strict=True))


def recast(source: Value, shape: type[S], /, **given: Any) -> S:
    """Builds a `shape` from the given fields, and any others that `source` has by the same name."""
    names, read = _shared_fields(type(source), shape)
    return shape(**dict(zip(names, read(source), strict=True), **given))


@cache
def _shared_fields(one: type[Value], other: type[Value]) -> tuple[list[str], "attrgetter[Any]"]:
    names = [name for name in one.__struct_fields__ if name in other.__struct_fields__]
    names *= 2 if len(names) == 1 else 1  # for one name, attrgetter would give no tuple
    return names, attrgetter(*names)


def in_utc(value: Value, field: str) -> None:
    moment: datetime | None = getattr(value, field)
    if moment is not None and moment.tzinfo not in (UTC, None):
        try:
            force_setattr(value, field, moment.astimezone(UTC))
        except OverflowError:
            raise ValueError(f"{field} is out of range") from None


def now() -> datetime:
    return datetime.now(UTC)
