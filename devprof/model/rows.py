"""The kinds of row in a ledger of resident memory, measured or predicted."""

import enum
from typing import Literal

# In the order in which a ledger lists them.
RowGroup = Literal["buffers", "heap", "program", "libraries", "other", "unexplained"]


class RowId(enum.StrEnum):
    """A kind of row: its id, its group and its label.

    A label with `{}` is that of a kind with a row for each library, file or variable, whose name goes there.
    """

    group: RowGroup
    label: str

    def __new__(cls, id: str, group: RowGroup, label: str) -> "RowId":
        member = str.__new__(cls, id)
        member._value_, member.group, member.label = id, group, label
        return member

    ACTIVATIONS = "activations", "buffers", "activations"
    SCRATCH = "scratch", "buffers", "scratch"
    TABLES = "tables", "buffers", "tables"
    TEMPORARIES = "temporaries", "buffers", "temporaries"
    NAMED_BUFFERS = "named-buffers", "buffers", "named buffers"
    OTHER_HEAP = "other-heap", "heap", "other heap"
    ALLOCATOR = "allocator", "heap", "allocator overhead and freed memory"
    PYTHON_OBJECTS = "python-objects", "heap", "Python's small objects"
    PYTHON_ARENAS = "python-arenas", "heap", "unused in Python's arenas"
    INHERITED = "inherited", "heap", "inherited from its parent"
    DIRECT_MAPPINGS = "direct-mappings", "heap", "direct anonymous mappings"
    # Without the hooks, nothing tells the live blocks in these two from the rest.
    MALLOC_HEAP = "malloc-heap", "heap", "malloc heap"
    ANONYMOUS_MAPPINGS = "anonymous-mappings", "heap", "anonymous mappings"
    WEIGHTS = "weights", "program", "weights"
    STATIC_OBJECT = "static-object", "program", "static {}"
    PROGRAM_CODE = "program-code", "program", "program code"
    PROGRAM_DATA = "program-data", "program", "program static data"
    LIBRARY = "library", "libraries", "{}"
    LOADER = "loader", "libraries", "loader and thread-local data"
    STACKS = "stacks", "other", "stacks"
    SHARED_MEMORY = "shared-memory", "other", "shared memory"
    MAPPED_FILE = "mapped-file", "other", "mapped file {}"
    DRIVER = "driver", "other", "driver memory of {}"
    KERNEL_PAGES = "kernel-pages", "other", "kernel pages"
    HOOKS = "hooks", "other", "devprof hooks"
    OTHER = "other", "other", "{}"
    UNEXPLAINED = "unexplained", "unexplained", "unexplained"

    # A model's memory, in its engine's words
    WEIGHTS_COPIED = "weights-copied", "buffers", "weights copied or repacked"
    ARENA = "arena", "buffers", "arena"
    TENSORS = "tensors", "buffers", "tensors, with no arena"
    KV_CACHE = "kv-cache", "buffers", "KV cache"
    COMPUTE_BUFFER = "compute-buffer", "buffers", "compute buffer"
    VOCABULARY = "vocabulary", "buffers", "vocabulary"
    KERNEL_SCRATCH = "kernel-scratch", "buffers", "kernel scratch and tables"
    INPUTS_AND_OUTPUTS = "inputs-and-outputs", "buffers", "inputs and outputs"
    ENGINE_STATE = "engine-state", "buffers", "graph and engine state"
    FREED_AFTER_LOADING = "freed-after-loading", "heap", "freed after loading and kept"
    FREED_DURING_INFERENCE = "freed-during-inference", "heap", "freed during inference and kept"
    WEIGHTS_MAPPED = "weights-mapped", "program", "weights mapped"
    ENGINE_CODE = "engine-code", "libraries", "engine code"

    # The parts that only an estimate has
    BUFFERS = "buffers", "buffers", "buffers"
    HARNESS_ARRAYS = "harness-arrays", "heap", "input and output"
    STATIC_ARRAYS = "static-arrays", "program", "static arrays"
    LIBRARIES = "libraries", "libraries", "libraries"
    RUNTIME_DATA = "runtime-data", "other", "runtime data and stacks"


BY_LABEL = {row.label: row for row in RowId}
