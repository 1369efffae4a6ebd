"""The memory of LiteRT's and XNNPACK's kernels, on models where it can be counted by hand."""

import pytest
from ai_edge_litert import schema_py_generated as schema
from support.litert_plans import ARM64, BUILTIN, estimated, setup, sized
from support.tflite_models import Net, byte_weights, conv_net, convolve, elementwise, filled, half_weights

from devprof.base.units import KIB, MIB
from devprof.engines.model_file.litert.allocators import GrowingArena, RuyBuffer
from devprof.engines.model_file.litert.kernels import KernelMemory, kernel_memory
from devprof.engines.model_file.litert.packing import packed_bytes, table_bytes
from devprof.engines.simulation.malloc import Heap
from devprof.engines.simulation.process import ProcessMemory
from devprof.model import RowId

POINTER = 8


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def of_last_operator(term, path, *arguments, **machine):
    graph = sized(path)
    return term(graph, graph.operators[-1], setup(*arguments, **machine))


def one_convolution(path, side=10, depth=3, outputs=20, **options):
    net = Net()
    return net.save(path, convolve(net, net.input("x", [1, side, side, depth]), outputs, **options))


def test_packed_filters_are_padded_to_the_processors_tiles(path):
    one_convolution(path, depth=3, outputs=20)
    channel_bytes = 4 * (9 * 3 + 1)
    assert of_last_operator(packed_bytes, path) == (32 * channel_bytes, 8 * channel_bytes)
    assert of_last_operator(packed_bytes, path, arch=ARM64) == (24 * channel_bytes, 0)


def test_a_convolution_has_a_pointer_for_each_tap_unless_it_is_pointwise(path):
    assert of_last_operator(table_bytes, one_convolution(path, side=10)) == [10 * 10 * 9 * POINTER]
    assert of_last_operator(table_bytes, one_convolution(path, side=10, taps=1, stride=2)) == [5 * 5 * POINTER]
    assert of_last_operator(table_bytes, one_convolution(path, side=10, taps=1)) == [0]


def test_depthwise_windows_share_pointers_and_resizing_has_four_a_pixel(path):
    graph = sized(conv_net(path, size=32))
    depthwise, resize = graph.operators[2:4]
    assert table_bytes(graph, depthwise, setup()) == [16 * (9 + 15 * 3) * POINTER]
    assert table_bytes(graph, resize, setup()) == [32 * 32 * 4 * POINTER, 32 * 32 * 2 * 4]


def test_a_builtin_convolution_copies_each_window(path):
    one_convolution(path, side=10, depth=3)
    assert of_last_operator(kernel_memory, path, BUILTIN).temporaries == (10 * 10 * 9 * 3 * 4,)


def test_few_outputs_get_a_narrow_tile_which_differs_between_processors(path):
    one_convolution(path, depth=3, outputs=1)
    channel_bytes = 4 * (9 * 3 + 1)
    assert of_last_operator(packed_bytes, path) == (8 * channel_bytes, 8 * channel_bytes)
    assert of_last_operator(packed_bytes, path, arch=ARM64)[0] == 2 * channel_bytes


def test_threads_convolve_with_no_copy_of_the_windows_on_x86_alone(path):
    one_convolution(path, side=48, depth=128, outputs=16)
    on_x86 = of_last_operator(kernel_memory, path, BUILTIN, threads=2)
    assert (on_x86.temporaries, on_x86.persistent) == ((), 16 * 9 * 128 * 4)
    assert on_x86.transient == (2 * 320 * (48 * 48 + 16) * 4,)
    assert of_last_operator(kernel_memory, path, BUILTIN, threads=2, arch=ARM64).temporaries == (48 * 48 * 9 * 128 * 4,)


def test_a_convolution_of_int16_leaves_its_room_for_windows_unwritten(path):
    net = Net()
    inputs = [net.input("x", [1, 10, 10, 3], "int16"), byte_weights(net, 4, 3, 3, 3), net.weights(4, element="int64")]
    options = filled(schema.Conv2DOptionsT(), strideW=1, strideH=1)
    net.save(path, net.operator("CONV_2D", inputs, [net.tensor("y", [1, 10, 10, 4], "int16")], options))
    assert of_last_operator(kernel_memory, path) == KernelMemory(unused=(10 * 10 * 9 * 3 * 2,))


def test_a_builtin_batch_of_products_takes_only_a_transposed_copy(path):
    net = Net()
    net.save(path, elementwise(net, "BATCH_MATMUL", net.input("x", [2, 8, 16]), net.weights(16, 16)))
    assert of_last_operator(kernel_memory, path, BUILTIN) == KernelMemory(
        unused=(2 * 8 * 16 * 4,), persistent=16 * 16 * 4
    )


def test_a_sum_of_many_has_a_buffer_for_each_thread_that_has_work(path):
    net = Net()
    net.save(path, elementwise(net, "ADD_N", *[net.input("x", [100])] * 4))
    assert [of_last_operator(kernel_memory, path, threads=count).temporaries for count in (1, 4)] == [(400,), (800,)]


def test_a_table_counts_whole_and_widens_no_tolerance(path):
    net = Net()
    inputs = [net.weights(8192, 256), net.input("tokens", [4], "int32")]
    estimate = estimated(net.save(path, net.operator("GATHER", inputs, [net.tensor("rows", [4, 256])])))
    assert estimate.parts[RowId.WEIGHTS_MAPPED] == pytest.approx(8 * MIB, rel=0.01)
    assert estimate.tolerance_bytes < 2 * MIB


def test_the_peak_has_only_what_the_kernels_have_kept_by_then(path):
    """The room in which the weights are widened is freed before their transposed copy is made."""
    net = Net()
    net.save(path, elementwise(net, "BATCH_MATMUL", net.input("x", [1, 4, 1024]), half_weights(net, 1024, 1024)))
    parts = estimated(path, BUILTIN).parts
    assert parts[RowId.WEIGHTS_COPIED] == 4 * MIB
    assert parts.get(RowId.KERNEL_SCRATCH, 0) + parts[RowId.ARENA] == pytest.approx(4 * MIB, rel=0.02)


def test_a_growing_arena_makes_its_unwritten_part_resident():
    process = ProcessMemory(Heap(POINTER))
    arena = GrowingArena(process)
    arena.grow(10 * MIB)
    arena.write([(0, MIB), (5 * MIB, 6 * MIB)])
    assert process.heap.resident_bytes == pytest.approx(2 * MIB, rel=0.01)
    arena.grow(11 * MIB)
    assert process.heap.resident_bytes == pytest.approx(10 * MIB, rel=0.01)
    assert process.take_peak().total == pytest.approx(12 * MIB, rel=0.01)


def test_ruy_grows_its_buffer_by_what_did_not_fit_and_writes_only_what_it_uses():
    process = ProcessMemory(Heap(POINTER, mmap_threshold=64 * KIB))
    ruy = RuyBuffer(process)
    for sizes in [(2 * MIB,), (MIB, 3 * MIB), (4 * MIB,)]:
        ruy.multiply(sizes)
    assert process.heap.resident_bytes == pytest.approx(4 * MIB, rel=0.01)
    assert process.heap.unwritten_bytes(RowId.KERNEL_SCRATCH) == pytest.approx(MIB, rel=0.01)
