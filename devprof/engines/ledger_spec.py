"""The words in which an engine's memory is estimated and measured, and the evidence by which a run is put in them."""

from devprof.model import Value

ENGINE_CODE = "engine code"
WEIGHTS_MAPPED = "weights mapped"
WEIGHTS_COPIED = "weights copied or repacked"
ARENA = "arena"
TENSORS = "tensors, with no arena"
SCRATCH = "kernel scratch and tables"
INPUTS_AND_OUTPUTS = "inputs and outputs"
ENGINE_STATE = "graph and engine state"
FREED = "freed after loading and kept"
# The C and C++ libraries' own pages, and what any process has.
LIBRARIES = "libraries"
RUNTIME_DATA = "runtime data and stacks"

# Those that are live heap, each with its kind of buffer.
KIND_OF_HEAP_ROW = {
    WEIGHTS_COPIED: "weights",
    ARENA: "activation",
    TENSORS: "activation",
    SCRATCH: "scratch",
    INPUTS_AND_OUTPUTS: "activation",
    ENGINE_STATE: "table",
}
FROM_FILES = (ENGINE_CODE, WEIGHTS_MAPPED, LIBRARIES)


class EngineLedgerSpec(Value, frozen=True, kw_only=True):
    """What a run of a model is told of its engine. It is data, so that a run folder can keep it.

    `library` and `weight_files` are names of files on the board. `while_running` is the row of the large blocks that
    an inference allocates. `version` is empty for the user's own library, until that has told it. An engine that
    `profiles_layers` shows them only in a run of their own.
    """

    name: str
    version: str
    settings: dict[str, str] = {}
    library: str
    weight_files: tuple[str, ...] = ()
    while_running: str = SCRATCH
    profiles_layers: bool = False
