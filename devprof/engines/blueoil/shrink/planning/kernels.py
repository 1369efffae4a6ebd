"""The kernels of which more is known than their arguments show. Each counts only once its source is recognised."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.example import EXAMPLE
from devprof.engines.blueoil.shrink.planning import requirements
from devprof.engines.blueoil.shrink.planning.requirements import KernelCall, KernelConfig, ScratchRequirement

Family = Literal["blueoil", "example"]
# A `pixelwise` kernel is elementwise, and its other operands do not depend on where a pixel is.
KernelKind = Literal[
    "pixelwise",
    "elementwise",
    "float-convolution",
    "binary-convolution",
    "quantizer",
    "cast",
    "space-to-depth",
    "depth-to-space",
    "sum",
    "other",
]

_INCLUDE = re.compile(rb"\n[ \t]*#[ \t]*include\b.*")


class KnownKernel(Struct, frozen=True):
    """A kernel whose use of memory is known.

    `functions` are what run() calls. What is known of them rests on their source and that of their `helpers`.
    """

    kind: KernelKind
    functions: tuple[str, ...]
    helpers: tuple[str, ...] = ()
    requirements: Callable[[KernelCall, KernelConfig], list[ScratchRequirement]] | None = None
    # The buffer that its file makes before main, in the releases that do not pass it one.
    static: str | None = None
    family: Family = "blueoil"


BINARY_CONVOLUTION = KnownKernel(
    "binary-convolution",
    ("func_QuantizedConv2D", "func_QuantizedConv2DWithThreshold"),
    ("QuantizedConv2D", "QuantizedConv2DTiling", "QuantizedConv2DKn2Row", "convert_tensor", "pack_16bit"),
    requirements.binary_convolution,
    requirements.SUMS_STATIC,
)
FLOAT_CONVOLUTION = KnownKernel(
    "float-convolution",
    ("func_Conv2D",),
    ("matrix_multiplication", "matrix_multiplication_impl", "matrix_shift_add", "row_major_to_col_major"),
    requirements.float_convolution,
    requirements.PACKING_STATIC,
)
QUANTIZER = KnownKernel(
    "quantizer",
    ("func_LinearMidTreadHalfQuantizer", "func_QTZ_linear_mid_tread_half"),
    ("pack_input",),
    requirements.quantizer,
    requirements.QUANTIZER_STATIC,
)
KERNELS = (
    BINARY_CONVOLUTION,
    FLOAT_CONVOLUTION,
    QUANTIZER,
    KnownKernel("pixelwise", ("func_BatchNormalization", "func_BatchNormalizationOptimized")),
    KnownKernel("pixelwise", ("func_Relu",), ("unary_op",)),
    KnownKernel("pixelwise", ("func_LeakyRelu",), ("unary_op",)),
    *(
        KnownKernel("elementwise", (f"func_{name}",), ("binary_op",))
        for name in ("Add", "Sub", "Mul", "RealDiv", "Max")
    ),
    KnownKernel("cast", ("func_Cast",)),
    KnownKernel("space-to-depth", ("func_ExtractImagePatches",)),
    KnownKernel("depth-to-space", ("func_DepthToSpace",)),
    # It adds into its output, and never clears that.
    KnownKernel("sum", ("func_Matmul",)),
    KnownKernel("pixelwise", ("func_BatchNormalization", "func_Relu"), family="example"),
    KnownKernel(
        "other",
        ("func_BinaryConv2D", "func_BinaryConv2DWithThreshold"),
        (),
        requirements.example_sums,
        family="example",
    ),
)


def fingerprint(file: SourceFile) -> str:
    """Returns a hash of a file's code, whatever its comments, blanks, line ends and includes."""
    code = _INCLUDE.sub(b"", b"\n" + file.code.encode("latin-1"))
    return hashlib.sha256(b"".join(code.split())).hexdigest()[:16]


@functools.cache
def known_sources(family: Family) -> frozenset[str]:
    if family == "example":
        return frozenset(fingerprint(SourceFile(path, path.name)) for path in EXAMPLE.glob("src/func/*.cpp"))
    lines = Path(__file__).with_name("known_sources.txt").read_text().splitlines()
    return frozenset(line.split()[0] for line in lines if not line.startswith("#"))


class Recogniser:
    """Tells which of a program's kernels are the known ones."""

    def __init__(self, program: CppProgram) -> None:
        self._program = program
        self._unknown_files_cache: dict[KnownKernel, list[str]] = {}

    def _files(self, names: tuple[str, ...]) -> set[SourceFile]:
        definitions = [item for name in names for item, _ in self._program.definitions.get(name, ())]
        return {item.document.view.file for item in definitions if item.kind != "variable"}

    def _unknown_files(self, kernel: KnownKernel) -> list[str]:
        if kernel not in self._unknown_files_cache:
            known = known_sources(kernel.family)
            files = self._files(kernel.functions + kernel.helpers)
            self._unknown_files_cache[kernel] = sorted(file.name for file in files if fingerprint(file) not in known)
        return self._unknown_files_cache[kernel]

    def knows(self, kernel: KnownKernel) -> bool:
        return bool(self._files(kernel.functions)) and not self._unknown_files(kernel)

    def kernel(self, function: str) -> KnownKernel | None:
        return next((kernel for kernel in KERNELS if function in kernel.functions and self.knows(kernel)), None)

    def why_unknown(self, function: str) -> str:
        for kernel in KERNELS:
            if function in kernel.functions and (files := self._unknown_files(kernel)):
                return f"devprof does not know {function} as {files[0]} has it"
        return f"devprof does not know {function}"


def may_work_in_place(function: str) -> bool:
    """Whether a function has the name of a kernel that can work in place, whatever its source."""
    return any(function in kernel.functions for kernel in KERNELS if kernel.kind in ("pixelwise", "elementwise"))
