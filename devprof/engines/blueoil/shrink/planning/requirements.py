"""The scratch that each known kernel needs for one layer, in bytes."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from devprof.base.units import round_up

Simd = Literal["plain", "avx", "neon"]
Role = Literal["scratch", "device_input", "device_output"]

# The project's constants on which the formulas rest.
MOST_CHANNELS = "MAX_IN_C"
COLUMN_BLOCK = "MAX_SIZE_KN2ROW_COL_BLOCK"
LARGEST_KERNEL = "MAX_SIZE_KERNELS_PER_LAYER"
LARGEST_SUMS = "MAX_SIZE_KN2ROW_BUFFER_PER_LAYER"
CONSTANTS = (MOST_CHANNELS, COLUMN_BLOCK, LARGEST_KERNEL, LARGEST_SUMS)

# Up to v0.16, these are static variables of the kernels' own files.
PACKING_STATIC = "B_buf"
QUANTIZER_STATIC = "output_not_packed"
SUMS_STATIC = "kn2row_buf"

_FLOAT = 4
_SUM = 2
_ACTIVATION_BITS = 2
# The rows of the kernel that a thread of the matrix product takes at a time.
_ROWS_AT_A_TIME = {"avx": 16, "neon": 8}
_PLAIN_BLOCK = 16
# The AVX product aligns each of its areas to this, wherever they begin.
_AVX_ALIGNMENT = 32


class KernelConfig(Struct, frozen=True):
    """The configuration with which the kernels are compiled. `statics` names the buffers that are made before main.

    `column_block` is set if a float convolution takes another number of pixels at a time than generated.
    """

    simd: Simd
    threads: int
    constants: Mapping[str, int]
    statics: frozenset[str]
    column_block: int | None = None


class ConvShape(NamedTuple):
    """A convolution, as its parameters describe it. `pixels` is height times width."""

    pixels: int
    inputs: int
    outputs: int
    kernel_height: int
    kernel_width: int
    padding: int
    has_thresholds: bool
    width: int = 1
    stride: int = 1

    @property
    def kernel_area(self) -> int:
        return self.kernel_height * self.kernel_width

    @property
    def is_pointwise(self) -> bool:
        return self.kernel_area == 1 and self.padding == 0

    @property
    def keeps_its_size(self) -> bool:
        """Whether the kernel is square and padded on all sides, which the fast convolution needs."""
        side = self.kernel_height
        return side == self.kernel_width and 3 <= side <= 5 and self.padding == side // 2


class KernelCall(Struct, frozen=True):
    """One layer's call of a kernel. `values` counts the numbers in its output, which may be `packed` into bits.

    `block` is the side of the squares that space-to-depth or depth-to-space moves.
    """

    values: int
    packed: bool
    convolution: ConvShape | None = None
    block: int | None = None

    def on_rows(self, read: int, written: int, height: int) -> "KernelCall":
        """Returns the same call on a band, which reads and writes so many rows, of an output of this height."""
        convolution = self.convolution
        if convolution:
            convolution = convolution._replace(pixels=read * convolution.width)
        return KernelCall(self.values // height * written, self.packed, convolution, self.block)


class ScratchRequirement(Struct, frozen=True):
    """The bytes of scratch that a kernel needs with one thread, and for each further one up to `most_threads`.

    The scratch is a `static` variable, or else run() passes it. `reach` is how far into its buffer the kernel goes as
    it was generated, if that is not `bytes`.
    """

    role: Role
    bytes: int
    per_thread: int = 0
    static: str | None = None
    reach: int | None = None
    most_threads: int = 1

    def bytes_for(self, threads: int) -> int:
        return self.bytes + self.per_thread * (min(threads, self.most_threads) - 1)


class _Packing(Struct, frozen=True):
    """The bytes that the matrix product needs: its right side packed, and some rows of its left for each thread.

    As generated, the threads' rows lie `stride` bytes apart. Threads beyond the first `blocks` get no work.
    """

    right: int = 0
    left: int = 0
    stride: int = 0
    slack: int = 0
    blocks: int = 1


def _packing(shape: ConvShape, columns: int, config: KernelConfig) -> _Packing:
    rows = shape.kernel_area * shape.outputs
    if config.simd == "plain":
        return _Packing()
    if config.simd == "neon" and shape.inputs == 3 and rows % 4 == 0:
        return _Packing(left=_FLOAT * rows * shape.inputs)  # the whole kernel, transposed once
    at_a_time = _ROWS_AT_A_TIME[config.simd]
    depth, slack = shape.inputs, 0
    if config.simd == "avx":
        depth, slack = round_up(depth, 4), _AVX_ALIGNMENT
    return _Packing(
        right=_FLOAT * depth * round_up(columns, 4),
        left=_FLOAT * at_a_time * depth,
        stride=_FLOAT * at_a_time * config.constants[MOST_CHANNELS],
        slack=slack,
        blocks=round_up(rows, at_a_time) // at_a_time,
    )


def float_convolution(call: KernelCall, config: KernelConfig) -> list[ScratchRequirement]:
    """Returns a float convolution's scratch.

    It holds, in a row, the kernel reordered, partial sums for a block of pixels, and the product's packing.
    """
    shape, constants = call.convolution, config.constants
    assert shape
    if shape.is_pointwise:
        columns, before_packing = shape.pixels, 0
        generated_offset = _FLOAT * constants[LARGEST_KERNEL]
    elif shape.keeps_its_size:
        columns = min(shape.pixels, config.column_block or constants[COLUMN_BLOCK])
        before_packing = _FLOAT * shape.kernel_area * shape.outputs * (shape.inputs + columns)
        generated_offset = _FLOAT * (constants[LARGEST_KERNEL] + constants[LARGEST_SUMS])
    else:
        return [ScratchRequirement("scratch", 0)]
    packing = _packing(shape, columns, config)
    if PACKING_STATIC in config.statics:  # the other parts are then temporaries, a static array, or on the stack
        return [
            ScratchRequirement("scratch", packing.right + packing.slack, static=PACKING_STATIC, reach=packing.right)
        ]
    touched = packing.right + packing.left + packing.stride * (min(config.threads, packing.blocks) - 1)
    needed = before_packing + packing.right + packing.left + 2 * packing.slack
    reach = generated_offset + touched if touched else 0
    per_thread = packing.left if packing.blocks > 1 else 0
    return [ScratchRequirement("scratch", needed, per_thread, reach=reach, most_threads=packing.blocks)]


def pixels_computed_alike(shape: ConvShape, simd: Simd) -> int:
    """Returns the pixels that a float convolution's product takes together.

    It sums in another order for those that are left over at the end.
    """
    rows = shape.kernel_area * shape.outputs
    if not (shape.is_pointwise or shape.keeps_its_size):
        return 1
    if simd == "plain" and min(rows, shape.inputs) >= _PLAIN_BLOCK:
        return _PLAIN_BLOCK
    if simd == "neon" and rows % _ROWS_AT_A_TIME[simd]:
        return 4
    return 1


def quantizer(call: KernelCall, config: KernelConfig) -> list[ScratchRequirement]:
    """Returns a quantizer's scratch, which is a byte for each value until they are packed."""
    static = QUANTIZER_STATIC if QUANTIZER_STATIC in config.statics else None
    return [ScratchRequirement("scratch", call.values if call.packed else 0, static=static)]


def _plain_scratch(shape: ConvShape, sums: int, packed: int, config: KernelConfig) -> ScratchRequirement:
    partial_sums = 0
    if shape.kernel_area > 1:
        partial_sums = _SUM * shape.kernel_area * shape.outputs * min(shape.pixels, config.constants[COLUMN_BLOCK])
    if SUMS_STATIC in config.statics:
        return ScratchRequirement("scratch", partial_sums, static=SUMS_STATIC)
    reordered = packed if shape.has_thresholds else sums
    return ScratchRequirement("scratch", max(partial_sums, reordered))


def binary_convolution(call: KernelCall, config: KernelConfig) -> list[ScratchRequirement]:
    """Returns a binary convolution's scratch, with its copies of the input and the output, as for the FPGA.

    With AVX and NEON, thresholds are applied on the way.
    """
    shape = call.convolution
    assert shape
    channels = round_up(shape.outputs, 32)
    sums, packed = _SUM * channels * shape.pixels, channels * shape.pixels * _ACTIVATION_BITS // 8
    staged_input = ScratchRequirement("device_input", round_up(shape.inputs, 32) * shape.pixels * _ACTIVATION_BITS // 8)
    if config.simd == "plain":
        return [staged_input, ScratchRequirement("device_output", sums), _plain_scratch(shape, sums, packed, config)]
    return [
        staged_input,
        ScratchRequirement("device_output", packed if shape.has_thresholds else sums),
        ScratchRequirement("scratch", 0),
    ]


def example_sums(call: KernelCall, config: KernelConfig) -> list[ScratchRequirement]:
    """Returns the scratch of the example's binary convolution, which keeps a sum for each value of its output."""
    return [ScratchRequirement("scratch", _SUM * call.values)]
