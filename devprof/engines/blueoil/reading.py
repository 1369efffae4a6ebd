"""What reading a project's source gives."""

from devprof.model import Activations, Buffer, Layer, Unresolved, Value


class Term(Value, frozen=True, kw_only=True):
    """One amount that the program's own announcement adds up, and the text that it was written with."""

    bytes: int
    source: str


class Survey(Value, frozen=True, kw_only=True):
    """What the source says for one architecture and thread count. `buffers` are in allocation order."""

    buffers: tuple[Buffer, ...] = ()
    layers: tuple[Layer, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    activations: Activations | None = None
    temporary_bytes: int = 0
    weights: dict[str, int] = {}
    static_bytes: int = 0
    # The length of the code that is compiled, without comments, blanks and tables of numbers.
    source_bytes: int = 0
    harness_bytes: int = 0
    uses_openmp: bool = False
    announcement: tuple[Term, ...] | None = None
    announcement_site: str | None = None
    # The names under which a debug build dumps its layers, in execution order.
    dumps: tuple[str, ...] = ()
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
