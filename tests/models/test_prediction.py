"""From an engine's estimate to the prediction that a user gets."""

import msgspec
import pytest
from support.litert_plans import ARM64

from devprof.base.units import MIB
from devprof.engines.interface import Machine
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.prediction import prediction_of
from devprof.model import RowId


@pytest.mark.parametrize(
    ("threads", "arena_mib", "may_have_huge_pages", "tolerance_mib"),
    [(1, 8, True, 1), (4, 8, True, 3), (1, 9, True, 2), (4, 16, True, 5), (4, 16, False, 1)],
)
def test_the_tolerance_allows_for_huge_pages(threads, arena_mib, may_have_huge_pages, tolerance_mib):
    model_estimate = ModelEstimate({RowId.ARENA: 8 * MIB}, MIB, 0, (), requested={RowId.ARENA: arena_mib * MIB})
    estimate = prediction_of(
        model_estimate, Machine(ARM64, threads, may_have_huge_pages=may_have_huge_pages), str
    ).estimate
    assert (estimate.rss_bytes, estimate.tolerance_bytes) == (8 * MIB, tolerance_mib * MIB)


def test_the_parts_have_their_rows_ids_and_only_those_from_no_file_are_anonymous():
    parts = {RowId.ENGINE_CODE: 5 * MIB, RowId.WEIGHTS_MAPPED: 3 * MIB, RowId.ARENA: 2 * MIB, RowId.RUNTIME_DATA: MIB}
    prediction = prediction_of(ModelEstimate(parts, MIB, 0, ()), Machine(ARM64), str)
    assert {part.id: part.bytes for part in prediction.estimate.rss_parts} == parts
    assert (prediction.estimate.rss_bytes, prediction.estimate.anonymous_bytes) == (11 * MIB, 3 * MIB)
    assert [(buffer.name, buffer.estimated_bytes) for buffer in prediction.buffers] == [("arena", 2 * MIB)]


@pytest.mark.parametrize(
    ("stored", "row"),
    [
        ("kernel scratch and tables", RowId.KERNEL_SCRATCH),
        ("arena", RowId.ARENA),
        ("tensors, with no arena", RowId.TENSORS),
    ],
)
def test_a_run_folder_names_the_row_of_an_inference_as_it_always_has(stored, row):
    facts = {"name": "onnx", "version": "", "library": "libonnxruntime.so", "while_running": stored}
    assert msgspec.convert(facts, EngineLedgerSpec).while_running is row
