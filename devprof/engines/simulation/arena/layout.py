"""The slots that an arena holds, and their offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

ALIGNMENT = 64


class Slot(NamedTuple):
    """A stretch of bytes that is needed from step `first` to step `last`, both included.

    `bytes` is for one thread, and each further thread adds `per_thread`. A slot that `shares` another is the same
    memory under a new name, as for a layer that works in place.
    """

    name: str
    bytes: int
    first: int
    last: int
    per_thread: int = 0
    shares: str | None = None

    def bytes_for(self, threads: int) -> int:
        return self.bytes + self.per_thread * (threads - 1)


@dataclass(frozen=True)
class Layout:
    """The slots of an arena with their offsets, which hold for any number of threads; only the arena's end moves."""

    slots: Sequence[Slot]
    offsets: Mapping[str, int]

    def _end(self, slots: Sequence[Slot]) -> int:
        return max((self.offsets[slot.name] + slot.bytes for slot in slots), default=0)

    @cached_property
    def least_bytes(self) -> int:
        """The arena's size in bytes for one thread."""
        return self._end(self.slots)

    @cached_property
    def growing_end(self) -> int:
        """The offset at which the highest of the slots that grow with the threads ends, for one thread."""
        return self._end([slot for slot in self.slots if slot.per_thread])

    @cached_property
    def per_thread(self) -> int:
        return max((slot.per_thread for slot in self.slots), default=0)

    def bytes_for(self, threads: int) -> int:
        return max(self.least_bytes, self.growing_end + self.per_thread * (threads - 1))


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
