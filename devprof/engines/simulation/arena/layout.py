"""The slots that an arena holds, and their offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

ALIGNMENT = 64


class Slot(NamedTuple):
    """A stretch of bytes that is needed from step `first` to step `last`, both included.

    A slot that `shares` another is the same memory under a new name, as for a layer that works in place.
    """

    name: str
    bytes: int
    first: int
    last: int
    shares: str | None = None


@dataclass(frozen=True)
class Layout:
    """The slots of an arena with their offsets."""

    slots: Sequence[Slot]
    offsets: Mapping[str, int]

    @cached_property
    def least_bytes(self) -> int:
        """The size in bytes of the smallest arena that holds the slots."""
        return max((self.offsets[slot.name] + slot.bytes for slot in self.slots), default=0)


def owners(slots: Sequence[Slot]) -> dict[str, str]:
    """Returns, for each slot's name, that of the first slot which is the same memory."""
    shared = {slot.name: slot.shares for slot in slots}
    found = {}
    for slot in slots:
        name = slot.name
        while earlier := shared[name]:
            name = earlier
        found[slot.name] = name
    return found
