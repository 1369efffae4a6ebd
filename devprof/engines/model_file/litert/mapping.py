"""How much of the mapped model file becomes resident."""

import math

from devprof.base import ranges
from devprof.base.units import KIB, MIB, round_up
from devprof.engines.model_file.litert.graph import LiteFile

# With a page of a file that is touched, Linux maps those around it. Newer kernels map the whole folio.
_WINDOW_BYTES = 64 * KIB
_LARGEST_FOLIO_BYTES = 2 * MIB
# A run goes on with new indexes while its tables still become resident, for at most so many inferences.
_INFERENCES_FOR_TABLES = 200


class MappedWeights:
    """The weights that nothing has read yet. All the rest of the file is read when LiteRT checks it."""

    def __init__(self, file: LiteFile) -> None:
        self._unread = {file_range: self._inner_bytes(file_range) for file_range in file.weights}
        # Weights may overlap in a file, and none of it is counted twice.
        self._left = min(sum(self._unread.values()), ranges.length(ranges.union(file.weights)))
        self.structure_bytes = file.file_bytes - self._left
        self._by_chance = 0

    @staticmethod
    def _inner_bytes(file_range: ranges.Range) -> int:
        """Those that share no window with what lies around them."""
        start, end = file_range
        return max(0, end - end % _WINDOW_BYTES - round_up(start, _WINDOW_BYTES))

    def _take(self, file_range: ranges.Range, amount: int) -> int:
        amount = min(amount, self._left)
        self._unread[file_range] -= amount
        self._left -= amount
        return amount

    def read(self, file_range: ranges.Range) -> int:
        """Returns the bytes that this makes resident."""
        return self._take(file_range, self._unread[file_range])

    def read_rows(self, file_range: ranges.Range, lookups: int, row_bytes: int) -> int:
        """The same for a table, of which each inference chooses so many rows at random."""
        unread = self._unread[file_range]
        if not unread:
            return 0
        reached = _INFERENCES_FOR_TABLES * lookups * (_WINDOW_BYTES + row_bytes)
        expected = round(unread * -math.expm1(-reached / unread))
        # The rows may all lie in one window, or come to be the whole table.
        self._by_chance += max(expected, unread - expected)
        amount = self._take(file_range, expected)
        self._unread[file_range] = 0
        return amount

    @property
    def uncertainty_bytes(self) -> int:
        """Unread weights may be mapped all the same, in a folio with something that was read."""
        return self._by_chance + sum(min(unread, _LARGEST_FOLIO_BYTES) for unread in self._unread.values())
