"""The types and values that the interpreter computes with."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeGuard

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.syntax import Declaration, Document


@dataclass(frozen=True)
class Type:
    """A C++ type. `size` and `align` are in bytes, and `size` is None if it is not known.

    `kind` is integer, real, pointer, array, class, owner (a smart pointer), vector, other or unknown.
    """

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

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "real")


class Integer(Struct, frozen=True):
    value: int
    type: Type


class Real(Struct, frozen=True):
    value: float
    type: Type


class Unknown(Struct, frozen=True):
    """A value that the source does not give. `reason` is shown to the user."""

    reason: str
    type: Type | None = None


class AllocationSite(NamedTuple):
    """Where an allocation is written. Its size is `length` times that of `element`, both as source text."""

    document: Document
    node: Node
    length: Node
    element: str


class Allocation(Struct, eq=False):
    """One block on the heap. `size` is in bytes, or None when the source does not give it; `reason` then says why.

    `written` are the stretches that are surely written to, and so resident. `holders` name all that held it.
    """

    site: AllocationSite
    size: int | None
    reason: str
    phase: str
    step: int | None
    name: str = ""
    name_is_final: bool = False
    freed: bool = False
    persistent: bool = False
    holders: set[str] = set()
    written: list[tuple[int, int]] = []
    # For a vector: the bytes of it that hold elements.
    filled: int = 0

    def write(self, start: int, length: int) -> None:
        if self.size is not None and 0 <= start < self.size and length > 0:
            self.written.append((start, min(start + length, self.size)))

    def write_all(self) -> None:
        self.write(0, self.size or 0)


class StaticArray(Struct, eq=False):
    """Zeroed static storage. `spanned` is the most that a matrix view of it covers, if there is one."""

    name: str
    size: int
    element_size: int
    spanned: int | None = None


class Pointer(Struct, frozen=True):
    """A pointer; or a smart pointer or a vector, which frees its target, if `holder` is that type.

    `offset` is in bytes from the start of the target, or None if that is not known.
    """

    target: "Allocation | StaticArray | Instance | None" = None
    null: bool = False
    holder: Type | None = None
    element: Type | None = None
    offset: int | None = 0

    def advanced(self, elements: int | None) -> "Pointer":
        """Returns the address that is so many elements further on."""
        offset = None
        if elements is not None and self.offset is not None and self.element and self.element.size:
            offset = self.offset + elements * self.element.size
        return Pointer(self.target, self.null, element=self.element, offset=offset)


class Instance(Struct, eq=False):
    """An object of class type."""

    type: Type
    fields: dict[str, "CppValue"] = {}


class Items(Struct, eq=False):
    """An array or a braced list, keyed by its indexes as text."""

    fields: dict[str, "CppValue"]
    type: Type | None = None


CppValue: TypeAlias = Integer | Real | Unknown | Pointer | Instance | Items | Type
Number: TypeAlias = Integer | Real
Aggregate: TypeAlias = Instance | Items

NULL = Pointer(null=True)


def listed(values: list[CppValue]) -> Items:
    return Items({str(index): value for index, value in enumerate(values)})


def truth(value: CppValue) -> bool | None:
    """Whether the value holds as a condition, or None if that is not known."""
    if isinstance(value, Number):
        return bool(value.value)
    if isinstance(value, Pointer):
        return not value.null
    if isinstance(value, Items):
        return True
    return None


def type_of(value: CppValue) -> Type | None:
    if isinstance(value, Pointer):
        return value.holder
    if isinstance(value, Type):
        return None
    return value.type


def element_of(value: CppValue) -> Type | None:
    """The type of `value[i]`, for an array or a pointer."""
    if isinstance(value, Pointer):
        return value.element
    kind = type_of(value)
    if kind is not None and kind.kind in ("array", "pointer"):
        return kind.element
    return None


def element_size(kind: Type | None) -> int | None:
    """The bytes of one element of an array, pointer or vector, if they are known."""
    if kind is None or kind.element is None:
        return None
    return kind.element.size


def target_of(value: CppValue | None) -> Allocation | StaticArray | Instance | None:
    if isinstance(value, Pointer):
        return value.target
    return None


def instance_behind(value: CppValue) -> Instance | None:
    """The object that `value` is, or points at."""
    if isinstance(value, Instance):
        return value
    target = target_of(value)
    if isinstance(target, Instance):
        return target
    return None


def is_owner(value: CppValue | None) -> TypeGuard[Pointer]:
    """Whether the value is a smart pointer or a vector."""
    return isinstance(value, Pointer) and value.holder is not None


def borrowed(value: CppValue) -> CppValue:
    """Returns the same value as one that frees nothing."""
    if isinstance(value, Pointer):
        return replace(value, holder=None)
    return value


def copied(value: CppValue) -> CppValue:
    if isinstance(value, Instance):
        return Instance(value.type, {name: copied(item) for name, item in value.fields.items()})
    if isinstance(value, Items):
        return Items(dict(value.fields), value.type)
    return value


def why_unknown(*values: CppValue) -> Unknown:
    """The first unknown among `values`, without its type."""
    for value in values:
        if isinstance(value, Unknown):
            return Unknown(value.reason)
    return Unknown("it is not a number")
