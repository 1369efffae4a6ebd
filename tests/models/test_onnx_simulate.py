"""The simulation of a run under ONNX Runtime, on models whose blocks can be counted by hand."""

import itertools

import pytest
from support.cli import measure
from support.litert_plans import ARM32, ARM64
from support.onnx_models import GraphBuilder, encoder
from support.onnx_plans import estimated, simulation

from devprof.base.units import MIB
from devprof.model import Code, RowId

NO_ARENA = {"enable_cpu_mem_arena": "false"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def products(path, rows, widths, external=False):
    net = GraphBuilder()
    tensor = net.input("x", [rows, widths[0]])
    for depth, width in itertools.pairwise(widths):
        tensor = net.add("MatMul", tensor, net.weights(depth, width))
    return net.save(path, tensor, external=external)


def mebibytes(stages, row):
    return [round(stage.rows.get(row, 0) / MIB) for stage in stages.all]


def test_a_weight_is_held_twice_while_it_is_loaded_and_once_afterwards(path):
    stages = simulation(products(path, 1, [1024, 1024])).run()
    assert mebibytes(stages, RowId.WEIGHTS_COPIED) == [4, 8, 4]


@pytest.mark.parametrize(
    ("settings", "copied", "mapped"),
    [({}, [0, 4, 4], [0, 4, 0]), ({"session.disable_prepacking": "1"}, [0, 0, 0], [0, 0, 4])],
)
def test_external_weights_stay_mapped_unless_they_are_packed(path, settings, copied, mapped):
    stages = simulation(products(path, 1, [1024, 1024], external=True), settings).run()
    assert (mebibytes(stages, RowId.WEIGHTS_COPIED), mebibytes(stages, RowId.WEIGHTS_MAPPED)) == (copied, mapped)


def test_the_memory_pattern_takes_a_block_beside_those_of_the_first_inference(path):
    products(path, 8192, [8, 96, 96, 1])  # two tensors of 3 MiB
    arenas = [simulation(path, {"enable_mem_pattern": word}).run().running for word in ("false", "true")]
    assert [peak.rows[RowId.ARENA] // MIB for peak in arenas] == [6, 12]
    assert [peak.requested[RowId.ARENA] // MIB for peak in arenas] == [8, 16]


def test_a_freed_weight_stays_in_the_heap_on_64_bits_and_is_unmapped_on_32(path):
    products(path, 1, [1024, 1024])
    wide, narrow = (simulation(path, NO_ARENA, arch).run() for arch in (ARM64, ARM32))
    assert [mebibytes(stages, RowId.FREED_AFTER_LOADING)[-1] for stages in (wide, narrow)] == [4, 0]


def test_with_no_arena_only_the_tensors_that_live_together_count(path):
    products(path, 8192, [8, 64, 96, 128, 160, 1])  # tensors of 2, 3, 4 and 5 MiB
    stages = simulation(path, {**NO_ARENA, "enable_mem_pattern": "false"}).run()
    assert (mebibytes(stages, RowId.TENSORS), mebibytes(stages, RowId.ARENA)) == ([0, 0, 4 + 5], [0, 0, 0])


def test_a_mapped_table_counts_whole_however_few_rows_are_looked_up(path):
    encoder(path, rows=1 << 16, external=True)
    stages = simulation(path, shapes={"tokens": (1, 1), "mask": (1, 1)}).run()
    assert mebibytes(stages, RowId.WEIGHTS_MAPPED)[-1] == 16


def test_the_tolerance_is_wider_on_armv7_and_a_finding_says_why(path):
    products(path, 1, [64, 64])
    measured, unmeasured = (estimated(path, arch=arch) for arch in (ARM64, ARM32))
    assert unmeasured.tolerance_bytes > measured.tolerance_bytes + 8 * MIB
    assert [[finding.code for finding in estimate.findings] for estimate in (measured, unmeasured)] == [
        [],
        [Code.ESTIMATE_UNMEASURED_ENGINE],
    ]


@pytest.mark.compiler
@pytest.mark.engine
def test_the_arena_has_the_statistics_of_the_engines_own(path, here):
    # Some of these tensors take over half of a free chunk, which the arena then does not split.
    run = simulation(products(path, 1024, [16, 160, 48, 400, 96, 700, 176]))
    allocate, free, changes = run.arena.allocate, run.arena.free, []

    def counted_allocate(size):
        changes.append((chunk := allocate(size)).size)
        return chunk

    def counted_free(chunk):
        changes.append(-chunk.size)
        free(chunk)

    run.arena.allocate, run.arena.free = counted_allocate, counted_free
    run.run()
    simulated = {
        "in_use": sum(changes),
        "most_in_use": max(itertools.accumulate(changes)),
        "size": sum(region.size // MIB * MIB for region in run.arena.regions),
    }
    # The engine also counts the weights, which it keeps beside the regions.
    real = measure(path, "-t", here)["engine"]["statistics"]
    assert simulated == {key: real[f"steady_arena_{key}_bytes"] - real["loaded_arena_size_bytes"] for key in simulated}
