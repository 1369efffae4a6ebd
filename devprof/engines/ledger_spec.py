"""The rows in which an engine's memory is estimated and measured, and the evidence by which a run is put in them."""

import enum

from msgspec import field

from devprof.model import RowId, Value

LLAMA = "llama.cpp"

# The rows that are live heap, each with its kind of buffer.
KIND_OF_HEAP_ROW = {
    RowId.WEIGHTS_COPIED: "weights",
    RowId.ARENA: "activation",
    RowId.TENSORS: "activation",
    RowId.KV_CACHE: "activation",
    RowId.COMPUTE_BUFFER: "activation",
    RowId.KERNEL_SCRATCH: "scratch",
    RowId.VOCABULARY: "table",
    RowId.INPUTS_AND_OUTPUTS: "activation",
    RowId.ENGINE_STATE: "table",
}
FILE_BACKED_ROWS = (RowId.ENGINE_CODE, RowId.WEIGHTS_MAPPED, RowId.LIBRARIES)


class InferenceRow(enum.Enum):
    """A row that can hold the large blocks of an inference. It has the name of its `RowId`.

    Run folders keep the value, so that must stay even if the row's label changes.
    """

    KERNEL_SCRATCH = "kernel scratch and tables"
    ARENA = "arena"
    TENSORS = "tensors, with no arena"


class EngineLedgerSpec(Value, frozen=True, kw_only=True):
    """The facts about an engine that the analysis of a run needs. They are data, so that a run folder keeps them.

    `library` and `weight_files` are names of files on the board. `version` is empty for the user's own library, until
    that has told it. An engine that `profiles_layers` shows them only in a run of their own. A language model's
    run must get through `prompt_tokens`.
    """

    name: str
    version: str
    settings: dict[str, str] = {}
    library: str
    weight_files: tuple[str, ...] = ()
    inference_row: InferenceRow = field(default=InferenceRow.KERNEL_SCRATCH, name="while_running")
    profiles_layers: bool = False
    prompt_tokens: int | None = None

    @property
    def while_running(self) -> RowId:
        """The ledger's row for the large blocks that an inference allocates."""
        return RowId[self.inference_row.name]
