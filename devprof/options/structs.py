"""Gives a msgspec struct fields that are made from the declarations of options."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import msgspec

StructClass = TypeVar("StructClass", bound=type[msgspec.Struct])


def with_fields(fields: Iterable[tuple[str, Any, Any]]) -> Callable[[StructClass], StructClass]:
    """Returns a class decorator that adds fields, each given as its name, type and default."""

    def extend(base: StructClass) -> StructClass:
        extended = msgspec.defstruct(
            base.__name__,
            fields,
            bases=(base,),
            module=base.__module__,
            namespace={"__doc__": base.__doc__},
            kw_only=True,
        )
        return cast(StructClass, extended)

    return extend
