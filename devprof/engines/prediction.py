"""The prediction that an engine makes of a network, on the host and before any run."""

from devprof.model import Buffer, Estimate, Finding, Layer, Saving, Value


class AnnouncedTerm(Value, frozen=True, kw_only=True):
    """One amount that the program's own announcement adds up. `names` are the words beside it in the source."""

    bytes: int
    names: tuple[str, ...] = ()


class AnnouncedSum(Value, frozen=True, kw_only=True):
    """The terms from which the program works out its announcement, and the site where it does."""

    terms: tuple[AnnouncedTerm, ...]
    site: str

    @property
    def total_bytes(self) -> int:
        return sum(term.bytes for term in self.terms)


class LayerDumps(Value, frozen=True, kw_only=True):
    """The dumps of a program's layers: their `folder`, in its working folder, and their `order` of execution."""

    folder: str
    order: tuple[str, ...]


class Prediction(Value, frozen=True, kw_only=True):
    """An estimate, with its own parts and tolerance, and all that a run is later checked against.

    `buffers` are in the order of allocation. If `exhaustive`, they are all the buffers, and any other that the
    program keeps from set-up makes the estimate wrong. `weight_symbols` name the variables that hold weights.
    A network that an application links has `set_up_functions`: those that make its buffers, each with its phase.
    `savings` are those that `shrink` would deliver.
    """

    estimate: Estimate
    buffers: tuple[Buffer, ...] = ()
    layers: tuple[Layer, ...] = ()
    findings: tuple[Finding, ...] = ()
    exhaustive: bool = False
    weight_symbols: tuple[str, ...] = ()
    announced_sum: AnnouncedSum | None = None
    dumps: LayerDumps | None = None
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    set_up_functions: dict[str, str] = {}
    savings: tuple[Saving, ...] = ()
