"""What is left out of a made-up plan after each kind of failure."""

import pytest
from msgspec.structs import replace
from support.outlines import outline

from devprof.engines.blueoil.shrink.planning.bands import Band, BandedLayer
from devprof.engines.blueoil.shrink.planning.plan import TargetPlan
from devprof.engines.blueoil.shrink.planning.rows import Rows
from devprof.engines.blueoil.shrink.planning.slots import Changes
from devprof.engines.blueoil.shrink.proof.blame import blame
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed
from devprof.engines.simulation.arena.layout import Layout

ACTIVATIONS = {"conv_raw", "relu_raw", "dense_raw"}
ALL = ACTIVATIONS | {"tmp"}


def plan(moved, *refinements):
    rows = Rows(1, 0, 1, 1)
    bands = (Band(tuple(BandedLayer(step, rows, rows, rows) for step in (0, 1)), 1),) if "bands" in refinements else ()
    return TargetPlan.of(outline(), Changes(frozenset(moved), frozenset(refinements), bands))


def blamed(plan, step=None, slot=None):
    exclusion = blame(plan, CheckFailed("poison", "it differs", step, slot))
    if exclusion is None:
        return None
    assert exclusion.reason == "the poison check failed on x86: it differs"
    return exclusion.step or exclusion.buffers


@pytest.mark.parametrize(
    ("refinements", "step", "expected"),
    [
        (("in-place", "bands"), 1, "bands"),
        (("in-place",), 1, "in-place"),
        (("in-place",), 0, {"tmp"}),
        (("in-place", "bands"), 2, {"dense_raw"}),
    ],
)
def test_a_refinement_at_the_failed_layer_goes_before_any_buffer(refinements, step, expected):
    assert blamed(plan(ALL, *refinements), step) == expected


def test_scratch_that_shares_a_layers_memory_is_blamed_on_staging():
    plain = plan(ALL, "staging")
    slots = [slot._replace(shares="conv") if slot.name == "conv_scratch" else slot for slot in plain.layout.slots]
    assert blamed(replace(plain, layout=Layout(slots, plain.layout.offsets)), 0) == "staging"


@pytest.mark.parametrize(
    ("moved", "step", "slot", "expected"),
    [
        (ALL, 0, "dense", {"dense_raw"}),
        (ALL, 1, "conv_scratch", {"tmp"}),
        (ALL, 0, None, {"tmp"}),
        (ACTIVATIONS, 0, None, {"conv_raw"}),
        (ALL, 1, None, {"relu_raw"}),
        (ALL - {"relu_raw"}, 1, None, {"conv_raw"}),
    ],
)
def test_the_slot_that_was_hit_goes_first_then_scratch_output_and_input(moved, step, slot, expected):
    assert blamed(plan(moved), step, slot) == expected


@pytest.mark.parametrize(
    ("moved", "refinements", "step", "expected"),
    [
        (ALL, ("in-place", "staging"), None, "staging"),
        (ALL, ("in-place",), None, "in-place"),
        (ALL, (), None, {"tmp"}),
        ({"tmp"}, (), 2, {"tmp"}),
        (ACTIVATIONS, (), None, None),
    ],
)
def test_with_no_clue_the_last_refinement_goes_then_all_scratch_then_nothing(moved, refinements, step, expected):
    assert blamed(plan(moved, *refinements), step) == expected
