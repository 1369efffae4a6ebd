"""Converts a value to the type of the variable or parameter that takes it."""

from msgspec.structs import replace

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.interpreter.type_resolver import TypeResolver
from devprof.engines.blueoil.cpp.values import (
    CppValue,
    Instance,
    Items,
    Number,
    Pointer,
    Type,
    Unknown,
    copied,
    truth,
    why_unknown,
)


def _as_pointer(value: CppValue, kind: Type) -> CppValue:
    """Converts a value to a pointer, a smart pointer or a vector."""
    holder = None if kind.kind == "pointer" else kind
    if isinstance(value, Pointer):
        element = kind.element
        if holder and element and element.kind == "array" and kind.kind == "owner":
            element = element.element  # unique_ptr<T[]> points at T
        return replace(value, holder=holder, element=element)
    holds = truth(value)
    if holds is None:
        return Unknown(why_unknown(value).reason, kind)
    return Pointer(null=not holds, holder=holder)


def coerce(types: TypeResolver, value: CppValue, kind: Type | None) -> CppValue:
    """Returns the value that a variable of type `kind` takes from `value`."""
    if kind is None or (kind.kind, kind.name) == ("unknown", "auto"):
        return copied(value)
    if isinstance(value, Items) and kind.kind in ("integer", "real", "pointer"):
        if value.type and kind.kind == "pointer":
            return Pointer(element=kind.element)  # an array decays
        value = value.fields.get("0", arithmetic.ZERO)  # braces around one value, or none
    if kind.is_number:
        return arithmetic.convert(value, kind)
    if kind.kind in ("pointer", "owner", "vector"):
        return _as_pointer(value, kind)
    if isinstance(value, Items):
        return _filled_from(types, value, kind)
    if isinstance(value, Number):
        return Unknown(f"the type {kind.name} is not known", kind)
    return copied(value)


def _filled_from(types: TypeResolver, items: Items, kind: Type) -> CppValue:
    """Returns an array or an object whose elements or members are given in braces."""
    if kind.kind == "array":
        array = Items({}, kind)
        for key, item in items.fields.items():
            array.fields[key] = coerce(types, item, kind.element)
        return array
    if kind.declaration is None:
        return copied(items)
    instance = Instance(kind)
    for member, item in zip(kind.declaration.members, items.fields.values(), strict=False):
        instance.fields[member.name] = coerce(types, item, types.member_type(instance, member.name))
    return instance
