"""The types and values that the machine computes with."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import TranslationUnit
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
    arguments: tuple["CppValue", ...] = ()
    declaration: Declaration | None = field(default=None, compare=False)
    unit: TranslationUnit | None = field(default=None, compare=False)
    bindings: dict[str, "CppValue"] = field(default_factory=dict, compare=False)


class Integer(NamedTuple):
    value: int
    type: Type


class Real(NamedTuple):
    value: float
    type: Type


class Unknown(NamedTuple):
    reason: str
    type: Type | None = None


class AllocationSite(NamedTuple):
    """Where an allocation is written. Its size is `length` times that of `element`, both as source text."""

    document: Document
    node: Node
    length: Node
    element: str


@dataclass(eq=False)
class Allocation:
    """`size` is None when the source does not give it; `reason` then says why."""

    site: AllocationSite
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

    target: "Allocation | StaticArray | Instance | None" = None
    null: bool = False
    holder: Type | None = None
    element: Type | None = None


@dataclass(eq=False)
class Instance:
    """An object of class type."""

    type: Type
    fields: dict[str, "CppValue"] = field(default_factory=dict)


@dataclass(eq=False)
class Items:
    """An array or a braced list, keyed by its indexes as text."""

    fields: dict[str, "CppValue"]
    type: Type | None = None


CppValue: TypeAlias = Integer | Real | Unknown | Pointer | Instance | Items | Type

NULL = Pointer(null=True)


def truth(value: CppValue) -> bool | None:
    if isinstance(value, Integer | Real):
        return bool(value.value)
    if isinstance(value, Pointer):
        return not value.null
    return True if isinstance(value, Items) else None


def type_of(value: CppValue) -> Type | None:
    if isinstance(value, Pointer):
        return value.holder
    return None if isinstance(value, Type) else value.type


def element_of(value: CppValue) -> Type | None:
    """The type of `value[i]`, for an array or a pointer."""
    if isinstance(value, Pointer):
        return value.element
    kind = type_of(value)
    return kind.element if kind and kind.kind in ("array", "pointer") else None


def copied(value: CppValue) -> CppValue:
    if isinstance(value, Instance):
        return Instance(value.type, {name: copied(item) for name, item in value.fields.items()})
    return Items(dict(value.fields), value.type) if isinstance(value, Items) else value


def why_unknown(*values: CppValue) -> Unknown:
    """The first unknown among `values`, without its type."""
    return Unknown(next((value.reason for value in values if isinstance(value, Unknown)), "it is not a number"))
