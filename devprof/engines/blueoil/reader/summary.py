"""The summary of a project's source, which is all that an estimate needs of it."""

from devprof.model import Activations, Buffer, Finding, Layer, Saving, Unresolved, Value


class SourceTerm(Value, frozen=True, kw_only=True):
    """One amount that the program's own announcement adds up, and the text that it was written with."""

    bytes: int
    source: str


class Bounds(Value, frozen=True, kw_only=True):
    """Resident bytes that the source puts only within a range."""

    least: int = 0
    most: int = 0

    @classmethod
    def exactly(cls, size: int) -> "Bounds":
        return cls(least=size, most=size)

    @property
    def spread(self) -> int:
        return abs(self.most - self.least)

    def __add__(self, other: "Bounds") -> "Bounds":
        return Bounds(least=self.least + other.least, most=self.most + other.most)

    def __sub__(self, other: "Bounds") -> "Bounds":
        return Bounds(least=self.least - other.least, most=self.most - other.most)

    def or_more(self, other: "Bounds") -> "Bounds":
        """Returns the range of whichever is the larger."""
        return Bounds(least=max(self.least, other.least), most=max(self.most, other.most))


class SourceSummary(Value, frozen=True, kw_only=True):
    """The memory that the source gives for one architecture and thread count. `buffers` are in allocation order."""

    buffers: tuple[Buffer, ...] = ()
    layers: tuple[Layer, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    activations: Activations | None = None
    temporary_bytes: int = 0
    weights: dict[str, int] = {}
    # What is resident: of each persistent buffer, of all else on the heap at its peaks, and of zeroed static arrays.
    resident_buffers: tuple[Bounds, ...] = ()
    set_up_peak: Bounds = Bounds()
    run_peak: Bounds = Bounds()
    static_arrays: Bounds = Bounds()
    # The bytes of each persistent buffer and static array that are resident only if a huge page reaches into them.
    untouched: tuple[int, ...] = ()
    # Of the weights, the tables that the generator did not write, and that a run may not read.
    other_table_bytes: int = 0
    links_statically: bool = False
    # The number of OpenMP threads, if the source sets it.
    own_threads: int | None = None
    # The length of the code that is compiled, without comments, blanks and tables of numbers.
    source_bytes: int = 0
    harness: Bounds = Bounds()
    uses_openmp: bool = False
    announcement: tuple[SourceTerm, ...] | None = None
    announcement_site: str | None = None
    # The names under which a debug build dumps its layers, in execution order.
    dumps: tuple[str, ...] = ()
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    # From the plan for shrinking it.
    savings: tuple[Saving, ...] = ()
    findings: tuple[Finding, ...] = ()
