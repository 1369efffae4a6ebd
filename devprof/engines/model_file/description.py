"""A model file as its engine's reader gives it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from devprof.base.ranges import Range
from devprof.engines.interface import Machine
from devprof.errors import InputError
from devprof.model import Activations, Finding, Layer, RowId, Unresolved

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = tuple[int, ...]


class TensorSpec(NamedTuple):
    """An input or output of a model, by the name under which its engine offers it.

    `element` is numpy's name for its type, or the format's own word for one that is no plain number. A dynamic
    dimension is given by its name, or as "?", and `shape` is None if even the rank is open. An input of indexes, such
    as tokens, has the number of rows that it chooses from as `index_limit`.
    """

    name: str
    element: str
    shape: tuple[int | str, ...] | None
    index_limit: int | None = None
    # What the engine takes for the dynamic dimensions unless it is told otherwise, if that is a usable shape.
    default_shape: Shape | None = None
    # The name of the signature that it belongs to, in a format that has them.
    signature: str = ""
    # Whether its integers stand for real numbers. Others are labels.
    is_quantized: bool = False


class ModelEstimate(NamedTuple):
    """The memory that a model will take at the peak of RSS.

    `parts` are resident bytes by row of the ledger, and their sum may be off by `tolerance_bytes` either way.
    `requested` gives the rows of the heap that are asked for with more than becomes resident. `layers` are the tensors
    that the operators write, and a step is an operator's index in the file. With anything `unresolved`, the parts are
    only what is known.
    """

    parts: Mapping[RowId, int]
    tolerance_bytes: int
    weights_bytes: int
    layers: tuple[Layer, ...]
    requested: Mapping[RowId, int] = {}
    activations: Activations | None = None
    unresolved: tuple[Unresolved, ...] = ()
    findings: tuple[Finding, ...] = ()


class ModelDescription(Protocol):
    """A model file that an engine's `read_model` has parsed. That raises InputError for a file that is no use."""

    @property
    def inputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    def outputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    def external_files(self) -> Mapping[str, Path]:
        """The files that hold its weights, by their paths from the model's own folder."""

    @property
    def tables(self) -> Mapping[str, Sequence[Range]]:
        """The parts of its files that are read only as the inputs choose, by the file's path from its folder."""

    def sized_by_values(self, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
        """Returns the inputs on whose values the size of some tensor depends."""

    def obstacle(self, shapes: Mapping[str, Shape]) -> InputError | None:
        """Returns the reason why the engine's official library cannot run the model, if the file shows one."""

    def tied_labels(self, inputs: "Mapping[str, NDArray[Any]]") -> "Mapping[str, NDArray[Any]]":
        """Returns the labels that rounding could give for these inputs, for each output that has such ties.

        Each array has a row for each label of the output. A row that is not full repeats its first label.
        """

    def estimate(self, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> ModelEstimate:
        """Estimates the model's memory on a machine.

        `shapes` has every input's. `settings` are checked, and have only what differs from the defaults.
        """
