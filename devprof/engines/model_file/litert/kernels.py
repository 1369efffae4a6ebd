"""The memory that LiteRT's builtin kernels take, beside their inputs and outputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

from devprof.base.units import KIB, round_up
from devprof.engines.model_file.litert.graph import BITS, LiteOperator, SizedSubgraph, bytes_of
from devprof.engines.model_file.litert.operators import DETECTION
from devprof.engines.model_file.litert.packing import is_pointwise
from devprof.engines.model_file.litert.processors import LiteSetup
from devprof.engines.model_file.litert.shape_rules import has_rule

# Eigen cuts a product by the sizes of the caches: its depth, then its columns, or failing both its rows.
_EIGEN_MOST_DEPTH = 1016
_EIGEN_MOST_COLUMNS = 288
_EIGEN_MOST_ROWS_BYTES = 512 * KIB
# With threads, it packs two slices of the depth at a time, in blocks of a quarter of the second-level cache.
_EIGEN_SLICE_DEPTH = 320
_EIGEN_USUAL_BLOCK_BYTES = 300 * KIB
_EIGEN_LARGEST_BLOCK_BYTES = 512 * KIB
# From this many blocks for each thread, a thread packs one at a time for itself.
_EIGEN_MANY_BLOCKS = 8
_RUY_TILE = 16
_RUY_DEPTH_TILE = 4


class KernelMemory(NamedTuple):
    """The blocks that one builtin kernel takes, in bytes.

    `temporaries` lie in the arena while it runs, as do the `unused` ones, which it never writes. What is `persistent`
    has memory of its own for good. `transient` blocks are allocated and freed in each inference, and `for_ruy` are
    asked of that library's own allocator. All of it may be off by `uncertainty`.
    """

    temporaries: tuple[int, ...] = ()
    unused: tuple[int, ...] = ()
    persistent: int = 0
    transient: tuple[int, ...] = ()
    for_ruy: tuple[int, ...] = ()
    uncertainty: int = 0


def _eigen_product(rows: int, depth: int, columns: int) -> KernelMemory:
    cut = depth // max(1, math.ceil(depth / _EIGEN_MOST_DEPTH))
    left, right = 4 * cut * rows, 4 * cut * min(columns, _EIGEN_MOST_COLUMNS)
    if cut == depth and columns <= _EIGEN_MOST_COLUMNS:
        left = min(left, _EIGEN_MOST_ROWS_BYTES)
    return KernelMemory(transient=(left, right), uncertainty=(left + right) // 2)


def _threaded_eigen_product(rows: int, depth: int, columns: int, threads: int) -> KernelMemory:
    slices = 1 if depth <= _EIGEN_SLICE_DEPTH else 2
    shorter, longer = sorted(4 * min(depth, _EIGEN_SLICE_DEPTH) * extent for extent in (rows, columns))
    many = _EIGEN_MANY_BLOCKS * threads
    if longer < many * _EIGEN_USUAL_BLOCK_BYTES:
        usual = slices * longer
    else:
        usual = threads * _EIGEN_USUAL_BLOCK_BYTES
    most = slices * min(longer, many * _EIGEN_LARGEST_BLOCK_BYTES)
    return KernelMemory(transient=(slices * shorter + usual,), uncertainty=max(usual, most - usual))


def _product(element: str, rows: int, depth: int, columns: int, setup: LiteSetup) -> KernelMemory:
    """Returns the memory for a product of weights of `rows` by `depth` with so many columns.

    Both sides are copied in the kernel's order.
    """
    is_float = element == "float32"
    if setup.mode == "reference" or columns == 1:
        return KernelMemory()
    if is_float and setup.build.floats_by_eigen:
        return _eigen_product(rows, depth, columns)
    blocks = []
    for extent in (rows, columns):
        padded = round_up(extent, _RUY_TILE)
        if is_float:
            blocks.append(4 * padded * depth)
        else:
            blocks += [bytes_of(element, padded * round_up(depth, _RUY_DEPTH_TILE)), 4 * padded]
    return KernelMemory(for_ruy=tuple(blocks), uncertainty=sum(blocks) // 4)


def _is_hybrid(sized: SizedSubgraph, source: int, weights: int) -> bool:
    """Returns whether floats meet integer weights. They are then quantized first."""
    return sized.element(source) == "float32" and BITS[sized.element(weights)] <= 8


def _has_wide_sums(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    """Returns whether activations of int16 have a bias of int64. Only reference kernels take those."""
    return sized.element(operator.outputs[0]) == "int16" and sized.element(operator.given_inputs[-1]) == "int64"


def _convolution(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    source, weights, output = operator.inputs[0], operator.inputs[1], operator.outputs[0]
    channels, depth = sized.shapes[weights][0], math.prod(sized.shapes[weights][1:])
    pixels = math.prod(sized.shapes[output][:3])
    is_hybrid = _is_hybrid(sized, source, weights)
    element = "int8" if is_hybrid else sized.element(source)
    is_dilated = (operator.options["DilationHFactor"], operator.options["DilationWFactor"]) != (1, 1)
    is_grouped = sized.shapes[source][3] != sized.shapes[weights][3]
    # A copy of each output pixel's window turns the convolution into a product of matrices.
    windows = 0 if is_pointwise(sized, operator) and not is_dilated else bytes_of(element, pixels * depth)
    product = _product(element, channels, depth, pixels, setup)
    if is_hybrid:
        sums = 4 * sized.count(output)
        return product._replace(
            temporaries=(windows, sized.count(source), sums), uncertainty=product.uncertainty + sums
        )
    if setup.mode == "reference":
        return KernelMemory()
    if is_grouped or _has_wide_sums(sized, operator):  # these are left to the reference kernel
        return KernelMemory(unused=(windows,))
    is_threaded = setup.threads > 1 and not is_dilated and sized.graph.is_kept_by_builtin_kernels(weights)
    if element == "float32" and is_threaded and setup.build.floats_by_eigen:
        # Eigen's threads read the windows in place, from a transposed copy of the weights.
        return _threaded_eigen_product(channels, depth, pixels, setup.threads)._replace(persistent=sized.bytes(weights))
    return product._replace(temporaries=(windows,))


def _depthwise(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    source, weights = operator.inputs[:2]
    return KernelMemory(temporaries=(sized.count(source),) if _is_hybrid(sized, source, weights) else ())


def _fully_connected(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    source, weights = operator.inputs[:2]
    rows, depth = sized.shapes[weights]
    columns = sized.count(source) // depth
    # Weights of less than a byte are widened first.
    widened = sized.count(weights) if BITS[sized.element(weights)] < 8 else 0
    if _is_hybrid(sized, source, weights):
        # Only some processors' kernels use the room for the sums, and pack the weights.
        sums, repacked = 4 * rows * columns, sized.bytes(weights) if widened else 0
        uncertainty = sums + widened + (rows + columns) * depth
        return KernelMemory(
            (sized.count(source),), unused=(sums,), persistent=4 * rows + repacked, uncertainty=uncertainty
        )
    if _has_wide_sums(sized, operator):
        return KernelMemory(transient=(widened,))
    product = _product(sized.element(source), rows, depth, columns, setup)
    return product._replace(persistent=widened, uncertainty=product.uncertainty + widened)


def _batch_matmul(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns room for a transposed copy of each side, of which the kernel fills those that it needs."""
    left, right = operator.inputs[:2]
    left_is_transposed, right_is_transposed = operator.options.get("AdjX"), operator.options.get("AdjY")
    temporaries: list[int] = []
    unused: list[int] = []
    (temporaries if left_is_transposed else unused).append(sized.bytes(left))
    persistent = 0
    if not sized.graph.tensors[right].file_range:
        (unused if right_is_transposed else temporaries).append(sized.bytes(right))
    elif not right_is_transposed:
        persistent = sized.bytes(right)
    if _is_hybrid(sized, left, right):
        temporaries.append(sized.count(left))
    return KernelMemory(tuple(temporaries), tuple(unused), persistent)


def _transpose_convolution(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    weights, source, output = operator.inputs[1], operator.inputs[2], operator.outputs[0]
    if _is_hybrid(sized, source, weights):
        return KernelMemory(temporaries=(sized.count(source),), persistent=sized.bytes(weights))
    sums = 0 if sized.element(source) == "float32" else 4 * sized.count(output)
    if _has_wide_sums(sized, operator):
        return KernelMemory(persistent=2 * sums + sized.bytes(weights))
    if setup.mode == "reference":
        return KernelMemory(persistent=sums)
    rows, pixels = math.prod(sized.shapes[weights][:3]), math.prod(sized.shapes[source][1:3])
    product = _product(sized.element(source), rows, sized.shapes[source][3], pixels, setup)
    return product._replace(persistent=4 * rows * pixels + sized.bytes(weights) + sums)


def _summing(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns a reduction's room for wider sums, which floats seldom need."""
    sums = 4 * sized.count(operator.outputs[0])
    if sized.element(operator.outputs[0]) == "float32":
        return KernelMemory(unused=(sums,), uncertainty=sums)
    return KernelMemory(temporaries=(sums,))


def _add_many(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns room for each thread's own sum, which is of at least two inputs."""
    threads = min(max(1, len(operator.inputs) // 2), setup.threads)
    return KernelMemory(temporaries=(threads * sized.bytes(operator.outputs[0]),))


def _dequantize(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns the room that the kernel clears to unpack its input in, whether that is packed or not."""
    source = operator.inputs[0]
    return KernelMemory(transient=(max(sized.bytes(source), sized.count(source)),))


def _detection(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns room to decode the boxes, turn the scores into floats, and sort the classes and the boxes."""
    boxes, scores = operator.inputs[:2]
    per_box, per_score = 16 * sized.shapes[boxes][1], 4 * sized.count(scores)
    memory = KernelMemory(transient=(per_score, per_box), uncertainty=per_score + per_box)
    if sized.element(scores) == "float32":
        return memory._replace(temporaries=(per_box,), unused=(per_score,))
    return memory._replace(temporaries=(per_box, per_score))


def _fourier(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns room to transform one slice at a time, in double precision."""
    return KernelMemory(transient=(16 * math.prod(sized.shapes[operator.outputs[0]][-2:]),))


def _assign_variable(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    value_bytes = sized.operand_bytes(operator)
    return KernelMemory(persistent=value_bytes, uncertainty=value_bytes)


_MEMORY_BY_KIND: dict[str, Callable[[SizedSubgraph, LiteOperator, LiteSetup], KernelMemory]] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "TRANSPOSE_CONV": _transpose_convolution,
    "MEAN": _summing,
    "SUM": _summing,
    "REDUCE_PROD": _summing,
    "ADD_N": _add_many,
    "DEQUANTIZE": _dequantize,
    "RFFT2D": _fourier,
    "ASSIGN_VARIABLE": _assign_variable,
    DETECTION: _detection,
}


def kernel_memory(sized: SizedSubgraph, operator: LiteOperator, setup: LiteSetup) -> KernelMemory:
    """Returns the memory that an operator's builtin kernel takes.

    A kernel that is not known here may take as much again as its tensors, and twice that in wider numbers.
    """
    if operator.kind in _MEMORY_BY_KIND:
        return _MEMORY_BY_KIND[operator.kind](sized, operator, setup)
    if has_rule(operator.kind):
        return KernelMemory()
    return KernelMemory(uncertainty=2 * sized.operand_bytes(operator))
