"""The types and values that the machine computes with."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import Unit
from devprof.engines.blueoil.cpp.syntax import Declaration, Document


@dataclass(frozen=True)
class Type:
    """`kind` is integer, real, pointer, array, class, owner (a smart pointer), vector, other or unknown."""

    kind: str
    name: str
    size: int | None = None
    align: int = 1
    signed: bool = False
    element: "Type | None" = None
    arguments: tuple["Value", ...] = ()
    declaration: Declaration | None = field(default=None, compare=False)
    unit: Unit | None = field(default=None, compare=False)
    bindings: dict[str, "Value"] = field(default_factory=dict, compare=False)


class Integer(NamedTuple):
    value: int
    type: Type


class Real(NamedTuple):
    value: float
    type: Type


class Unknown(NamedTuple):
    reason: str
    type: Type | None = None


class Site(NamedTuple):
    """Where an allocation is written. Its size is `length` times that of `element`, both as source text."""

    document: Document
    node: Node
    length: Node
    element: str


@dataclass(eq=False)
class Allocation:
    """`size` is None when the source does not give it; `reason` then says why."""

    site: Site
    size: int | None
    reason: str
    phase: str
    step: int | None
    name: str = ""
    named_for_good: bool = False
    freed: bool = False
    persistent: bool = False


@dataclass(eq=False)
class StaticArray:
    """Zeroed static storage. `spanned` is the most that a matrix view of it covers, if there is one."""

    name: str
    size: int
    element_size: int
    spanned: int | None = None


class Pointer(NamedTuple):
    """Also a smart pointer or a vector, if `holder` is its type; it then frees its target."""

    target: "Allocation | StaticArray | Record | None" = None
    null: bool = False
    holder: Type | None = None
    element: Type | None = None


@dataclass(eq=False)
class Record:
    """An object of class type."""

    type: Type
    fields: dict[str, "Value"] = field(default_factory=dict)


@dataclass(eq=False)
class Items:
    """An array or a braced list, keyed by its indexes as text."""

    fields: dict[str, "Value"]
    type: Type | None = None


Value: TypeAlias = Integer | Real | Unknown | Pointer | Record | Items | Type

NULL = Pointer(null=True)


def truth(value: Value) -> bool | None:
    if isinstance(value, Integer | Real):
        return bool(value.value)
    if isinstance(value, Pointer):
        return not value.null
    return True if isinstance(value, Items) else None


def type_of(value: Value) -> Type | None:
    if isinstance(value, Pointer):
        return value.holder
    return None if isinstance(value, Type) else value.type


def element_of(value: Value) -> Type | None:
    """The type of `value[i]`, for an array or a pointer."""
    if isinstance(value, Pointer):
        return value.element
    kind = type_of(value)
    return kind.element if kind and kind.kind in ("array", "pointer") else None


def copied(value: Value) -> Value:
    if isinstance(value, Record):
        return Record(value.type, {name: copied(item) for name, item in value.fields.items()})
    return Items(dict(value.fields), value.type) if isinstance(value, Items) else value


def why_unknown(*values: Value) -> Unknown:
    """The first unknown among `values`, without its type."""
    return Unknown(next((value.reason for value in values if isinstance(value, Unknown)), "it is not a number"))
