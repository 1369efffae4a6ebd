"""The base class of every result, and a named size."""

from typing import Literal

import msgspec

from devprof.model.rows import RowId


class Value(msgspec.Struct, frozen=True, kw_only=True):
    """An immutable record that is stored and printed as JSON."""

    def __bool__(self) -> Literal[True]:
        """Tells the type checker that `part and part.field` is a field or None."""
        return True


class Share(Value, frozen=True, kw_only=True, omit_defaults=True):
    """One named part of a total. A part of predicted RSS also has the `id` of its kind."""

    name: str
    bytes: int
    id: RowId | None = None
