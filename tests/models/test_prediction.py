"""From an engine's estimate to the prediction that a user gets."""

import pytest
from support.litert_plans import ARM64

from devprof.base.units import MIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.prediction import prediction_of
from devprof.model import RowId


@pytest.mark.parametrize(
    ("threads", "arena_mib", "may_have_huge_pages", "tolerance_mib"),
    [(1, 8, True, 1), (4, 8, True, 3), (1, 9, True, 2), (4, 16, True, 5), (4, 16, False, 1)],
)
def test_the_tolerance_allows_for_huge_pages(threads, arena_mib, may_have_huge_pages, tolerance_mib):
    model_estimate = ModelEstimate({RowId.ARENA: 8 * MIB}, MIB, 0, (), requested={RowId.ARENA: arena_mib * MIB})
    estimate = prediction_of(model_estimate, Machine(ARM64, threads, may_have_huge_pages=may_have_huge_pages)).estimate
    assert (estimate.rss_bytes, estimate.tolerance_bytes) == (8 * MIB, tolerance_mib * MIB)
