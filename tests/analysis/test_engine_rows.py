"""The ledger of a model's runner, in its engine's rows, from snapshots that are written out by hand."""

import pytest
from support.evidence import PAGE, analyse, codes_of, names_for, profile, sealed, site, snapshot_text

from devprof.engines.ledger_spec import EngineLedgerSpec, InferenceRow
from devprof.engines.prediction import Prediction
from devprof.model import Buffer, Estimate, RowId

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
PHASE = "phase name={} live={} peak={} count=1 requested=1\n"
HEAP = "map start=0x10000 size=40960 mode=rw-p rss=40960 anon=40960 path=[heap]\npages runs=10a\n"
PATHS = {
    1: "main;start_engine;engine",
    2: "main;load_model;engine",
    3: "main;allocate_tensors;engine",
    4: "main;allocate_tensors;allocate_inputs_and_outputs",
    5: "main;run_inference;engine",
    6: "worker",
}
START_UP, LOADING, PLANNING, INPUTS, RUNNING, WORKER = PATHS
FREED = (RowId.FREED_AFTER_LOADING, RowId.FREED_DURING_INFERENCE)


def measured(records, *, phases="", phase="steady%20inference", row=InferenceRow.KERNEL_SCRATCH, **given):
    spec = EngineLedgerSpec(name="toy", version="", library="libtoy.so", weight_files=("m.bin",), inference_row=row)
    snapshot, capture = snapshot_text(records, phase=phase), sealed(START + phases + END)
    given = {"stacks": profile(PATHS), "names": names_for(PATHS)} | given
    return analyse(snapshot=snapshot, capture=capture, ledger_spec=spec, **given)


def rows_of(result):
    assert sum(row.bytes for row in result.rss.ledger) == result.rss.peak_bytes
    return {row.id: row.bytes for row in result.rss.ledger if row.bytes}


def small_blocks(sizes):
    sites = "".join(site("peak", stack, size) for stack, size in sizes.items())
    return HEAP + sites + f"small map=0x10000 bytes={sum(sizes.values())}"


@pytest.mark.parametrize(
    ("stack", "zeros", "while_running", "row"),
    [
        (START_UP, 8192, InferenceRow.ARENA, RowId.ENGINE_STATE),
        (INPUTS, 8192, InferenceRow.ARENA, RowId.INPUTS_AND_OUTPUTS),
        (LOADING, 4096, InferenceRow.ARENA, RowId.WEIGHTS_COPIED),
        (LOADING, 4097, InferenceRow.ARENA, RowId.ARENA),
        (PLANNING, 0, InferenceRow.ARENA, RowId.KERNEL_SCRATCH),
        (PLANNING, 8192, InferenceRow.KERNEL_SCRATCH, RowId.ARENA),
        (PLANNING, 8192, InferenceRow.TENSORS, RowId.ENGINE_STATE),
        (RUNNING, 0, InferenceRow.TENSORS, RowId.TENSORS),
        (RUNNING, 8192, InferenceRow.KERNEL_SCRATCH, RowId.KERNEL_SCRATCH),
        (WORKER, 8192, InferenceRow.ARENA, RowId.OTHER_HEAP),
    ],
)
def test_a_large_block_is_placed_by_the_runners_function_and_by_its_zeros(stack, zeros, while_running, row):
    records = HEAP + site("peak", stack, 8192) + f"block at=0x11000 bytes=8192 stack={stack}"
    result = measured(records, row=while_running, output=f"blank after loading: 11000-{0x11000 + zeros:x}\n")
    assert rows_of(result) == {row: 8192, RowId.ALLOCATOR: 16, RowId.FREED_AFTER_LOADING: 8 * PAGE - 16}


def test_only_the_engines_library_and_the_models_files_are_the_engines():
    paths = ("/lib/libtoy.so", "/lib/libz.so", "/data/m.bin", "/data/labels.txt")
    records = "".join(
        f"map start={pages << 20} size={pages * PAGE} mode=r--p rss={pages * PAGE} path={path}\npages runs={pages}f\n"
        for pages, path in enumerate(paths, 1)
    )
    assert rows_of(measured(records)) == {
        RowId.ENGINE_CODE: PAGE,
        RowId.LIBRARY: 2 * PAGE,
        RowId.WEIGHTS_MAPPED: 3 * PAGE,
        RowId.MAPPED_FILE: 4 * PAGE,
    }


@pytest.mark.parametrize(
    ("phase", "live_after_loading", "from_set_up"),
    [("loading", 0, 1000), ("run", 100, 0), ("run", 630, 400), ("run", 9000, 1000)],
)
def test_small_blocks_of_an_unknown_stack_are_the_engines_as_far_as_set_up_kept_them(
    phase, live_after_loading, from_set_up
):
    records = small_blocks({LOADING: 200, INPUTS: 30, RUNNING: 4, WORKER: 1000})
    rows = rows_of(measured(records, phase=phase, phases=PHASE.format("loading", live_after_loading, 9000)))
    assert (rows[RowId.ENGINE_STATE], rows[RowId.INPUTS_AND_OUTPUTS]) == (204 + from_set_up, 30)
    assert rows.get(RowId.OTHER_HEAP, 0) == 1000 - from_set_up


@pytest.mark.parametrize(
    ("phase", "peak", "by_inference"), [("loading", 8000, 0), ("run", 8000, 5000), ("run", 99_000, 40_000)]
)
def test_memory_that_the_allocator_keeps_is_divided_by_when_it_was_freed(phase, peak, by_inference):
    phases = PHASE.format("loading", 0, 30_000) + PHASE.format("first%20inference", 3000, peak)
    phases += PHASE.format("steady%20inference", 3000, 4000)
    rows = rows_of(measured(small_blocks({LOADING: 900, RUNNING: 28}), phase=phase, phases=phases))
    assert [rows.get(row, 0) for row in FREED] == [40_000 - by_inference, by_inference]
    assert rows[RowId.ALLOCATOR] == 2 * 16


def test_without_stacks_nothing_is_called_freed():
    assert rows_of(measured(small_blocks({LOADING: 900}), stacks="")) == {
        RowId.OTHER_HEAP: 900,
        RowId.ALLOCATOR: 10 * PAGE - 900,
    }


def test_the_rows_of_the_live_heap_are_the_models_buffers():
    estimated = (Buffer(name="arena", estimated_bytes=7), Buffer(name=RowId.WEIGHTS_COPIED.label, estimated_bytes=9))
    prediction = Prediction(estimate=Estimate(persistent_bytes=None), buffers=estimated)
    records = small_blocks({LOADING: 50}).replace("bytes=50 blocks", "bytes=12338 blocks")
    records += f"\nblock at=0x19000 bytes=12288 stack={LOADING}"
    result = measured(records, prediction=prediction, output="engine version: 2.1\ninference: 0.5\n")
    assert [(b.name, b.estimated_bytes, b.measured_bytes, b.resident_bytes) for b in result.buffers] == [
        ("arena", 7, 0, 0),
        (RowId.WEIGHTS_COPIED.label, 9, 3 * PAGE, PAGE),
        (RowId.ENGINE_STATE.label, None, 50, 50),
    ]
    assert (result.engine.version, result.engine.seconds) == ("2.1", 0.5)


@pytest.mark.parametrize(
    ("statistics", "codes"),
    [
        ({"steady_nodes": 1, "operators": 30}, {"layers-not-timed"}),
        ({"steady_nodes": 30, "operators": 30}, set()),
        ({"batch_assumed": 1, "seeded_inputs": 1}, {"batch-assumed"}),
        ({"seeded_inputs": 1, "output_size_varies": 1}, {"sizes-from-made-up-values"}),
        ({"seeded_inputs": 2, "seeded_discrete_inputs": 1}, {"sizes-from-made-up-values"}),
        ({"output_size_varies": 1}, set()),
    ],
)
def test_the_runners_statistics_say_how_far_the_figures_go(statistics, codes):
    output = "".join(f"statistic: {name} {value}\n" for name, value in statistics.items())
    assert codes_of(measured(HEAP, output=output)) == codes


@pytest.mark.parametrize("is_rising", [0, 1])
def test_a_heap_that_was_still_rising_makes_the_figures_lower_bounds(is_rising):
    assert measured(HEAP, output=f"statistic: heap_still_rising {is_rising}\n").job.complete == (not is_rising)
