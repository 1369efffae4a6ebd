"""The base class of every result."""

from typing import Literal

import msgspec


class Value(msgspec.Struct, frozen=True, kw_only=True):
    def __bool__(self) -> Literal[True]:
        """Tells the type checker that `part and part.field` is a field or None."""
        return True


class Share(Value, frozen=True, kw_only=True):
    name: str
    bytes: int
