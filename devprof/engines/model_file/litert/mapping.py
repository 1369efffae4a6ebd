"""Counts the bytes of the mapped model file that become resident."""

from devprof.base import ranges
from devprof.base.units import round_up
from devprof.engines.model_file.litert.graph import LiteFile
from devprof.engines.simulation.process import FAULT_AROUND_BYTES
from devprof.model.network import huge_page_bytes


class MappedWeights:
    """The weights that nothing has read yet. All the rest of the file is read when LiteRT checks it."""

    def __init__(self, file: LiteFile, page_bytes: int) -> None:
        # Newer kernels map the whole folio around a page that is touched.
        self._largest_folio = huge_page_bytes(page_bytes)
        self._unread = {file_range: self._inner_bytes(file_range) for file_range in file.weights}
        # Weights may overlap in a file, and none of it is counted twice.
        self._left = min(sum(self._unread.values()), ranges.length(ranges.union(file.weights)))
        self.structure_bytes = file.file_bytes - self._left

    @staticmethod
    def _inner_bytes(file_range: ranges.Range) -> int:
        """Returns the bytes of a weight that share no fault-around window with what lies beside it."""
        start, end = file_range
        return max(0, end - end % FAULT_AROUND_BYTES - round_up(start, FAULT_AROUND_BYTES))

    def _take(self, file_range: ranges.Range, amount: int) -> int:
        amount = min(amount, self._left)
        self._unread[file_range] -= amount
        self._left -= amount
        return amount

    def read(self, file_range: ranges.Range) -> int:
        """Reads a whole weight, and returns the bytes that this makes resident."""
        return self._take(file_range, self._unread[file_range])

    @property
    def uncertainty_bytes(self) -> int:
        """The bytes by which the resident part may be off.

        Unread weights may be mapped all the same, in a folio with something that was read.
        """
        return sum(min(unread, self._largest_folio) for unread in self._unread.values())
