"""Places tensors in one block, as the engine's memory pattern does: each in the tightest gap at the time."""

from bisect import insort
from collections.abc import Hashable

from devprof.base.units import round_up

_ALIGNMENT = 64


class MemoryPattern:
    """The `offsets` of tensors in one block of `size` bytes, which grows as they are placed."""

    def __init__(self) -> None:
        self.size = 0
        self.offsets: dict[Hashable, int] = {}
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._taken: list[tuple[int, int]] = []

    def place(self, key: Hashable, size: int) -> None:
        size = round_up(size, _ALIGNMENT)
        gaps, position = [], 0
        for start, end in self._taken:
            gaps.append((start - position, position))
            position = end
        gaps.append((self.size - position, position))
        _, offset = min((gap for gap in gaps if gap[0] >= size), default=(0, position))
        self.offsets[key] = offset
        self.size = max(self.size, offset + size)
        self._places[key] = (offset, offset + size)
        insort(self._taken, self._places[key])

    def release(self, key: Hashable) -> None:
        self._taken.remove(self._places.pop(key))
