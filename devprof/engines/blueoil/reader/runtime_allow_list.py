"""The parts of Blueoil's own runtime that may use containers, threads or stack arrays without being followed.

What they take is small and was measured: it is the allowance for bookkeeping in `predict`.
"""

import re

from devprof.engines.blueoil.cpp.syntax import Declaration, text

# Timing, the debug binary's files and comparison, layer dumps, and the FPGA's control files.
_SUPPORT_SCOPES = frozenset({"Measurement", "npy", "dlk_test", "DMA_Buffer"})
_SUPPORT_FUNCTIONS = re.compile(r"c2numpy_\w+|write_to_file|save_tensor|save_float32_data")
# In a shrunk copy, it lowers the number of threads for one layer.
_THREAD_LIMIT = ("network_arena", "ThreadLimit")
# The plain x86 kernel starts a thread for each core, and joins them.
_THREADED_KERNEL = "quantized_matrix_multiplication"
_KERNEL_FILE = re.compile(r"(src|include)/(func|matrix)/|include/tensor_view\.h")
# Arrays in kernels that are sized for the largest layer, or by a template.
_KERNEL_ARRAYS = frozenset({"nk", "A_buf"})
_LIST_OF_AXES = re.compile(r"array<std::size_t,[^;=]*>\s+(\w+)\s*[;=]")


def is_support(item: Declaration) -> bool:
    """Whether a definition only serves the network, and takes no part in computing it."""
    names = (*item.scope, item.name)
    if names[:2] == _THREAD_LIMIT:
        return True
    return not _SUPPORT_SCOPES.isdisjoint(names) or _SUPPORT_FUNCTIONS.fullmatch(item.name) is not None


def may_use_containers(item: Declaration) -> bool:
    return is_support(item) or item.name == _THREADED_KERNEL


def known_arrays(item: Declaration) -> frozenset[str]:
    """The names of the arrays in this definition that need no accounting."""
    if "TensorView" in item.scope:
        return frozenset({item.name})  # a shape
    if _KERNEL_FILE.match(item.document.view.file.name):
        return _KERNEL_ARRAYS.union(_LIST_OF_AXES.findall(text(item.node)))
    return frozenset()


def is_byte_order_test(file_name: str, guarded: str) -> bool:
    """Whether a conditional is the one by which the reader of .npy files learns the byte order."""
    return file_name.endswith("npy.hpp") and re.sub(r"(?m)^\s*#(.*\\\n)*.*|\s", "", guarded) == (
        "constboolbig_endian=true;constboolbig_endian=false;"
    )
