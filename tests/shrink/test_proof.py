"""Plans that are broken on purpose, run by the probe that proves the real one."""

import pytest
from support.stripenet import recognising, stripenet, target_here

from devprof import api
from devprof.base.progress import Task
from devprof.engines.blueoil.feed import TensorFeeder
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, check_overlaps
from devprof.engines.blueoil.shrink.proof.observation import Experiment
from devprof.engines.blueoil.shrink.proof.trial import TargetTrial
from devprof.engines.simulation.arena.layout import Layout
from devprof.engines.simulation.arena.planner import plan_arena
from devprof.jobs.target_runner import BoardRunner

pytestmark = pytest.mark.compiler


@pytest.fixture(scope="module")
def prover(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proof")
    project = stripenet(folder)
    runner = BoardRunner(
        api.make_request(project, threads=2), api.load_target(target_here(folder)), Task("test"), folder
    )
    with recognising(), runner.visit():
        trial = TargetTrial(BlueoilProject(project), TensorFeeder(project), runner, folder / "scratch", None)
        plan = make_plan([trial.outline])
        yield trial.prover(plan, trial.build_probes(plan))


def replanned(prover, name, **changes):
    """Returns a prover with one slot changed. Nothing is shared, so that no other slot covers up for that one."""
    slots = [slot._replace(shares=None) for slot in prover.layout.slots]
    slots = [slot._replace(**changes) if slot.name == name else slot for slot in slots]
    return prover._replace(layout=plan_arena(slots))


def failure_of(check):
    with pytest.raises(CheckFailed) as failure:
        check()
    return failure.value


def test_the_real_plan_passes_and_so_does_one_that_shares_nothing(prover):
    assert all(check().passed for check in (prover.check_guard_pages, prover.check_poison, prover.check_layers))
    apart = replanned(prover, None)
    assert apart.check_guard_pages().passed and apart.check_poison().passed
    assert "otherwise" in str(failure_of(apart.check_layers))  # it is not the plan that was compiled


def test_every_slot_that_is_short_is_caught_at_its_guard(prover):
    slots = [slot for slot in prover.layout.slots if not slot.shares and "conv5_scratch" not in slot.name]
    assert len(slots) > 10
    for slot in slots:
        # The product's scratch has 64 B for alignment, and the 1x1 layer with 8 filters fills half of its 16 rows.
        short = {"conv4_scratch": 64 + 1024 + 4, "conv1_scratch": 68}.get(slot.name, 4)
        failure = failure_of(replanned(prover, slot.name, bytes=slot.bytes - short).check_guard_pages)
        assert (failure.slot, "reaches past" in str(failure)) == (slot.name, True)


def test_every_lifetime_that_is_short_is_caught_by_guards_and_by_poison(prover):
    lasting = [slot for slot in prover.layout.slots if slot.last > slot.first]
    assert len(lasting) == 9
    for slot in lasting:
        broken = replanned(prover, slot.name, last=slot.last - 1)
        failure = failure_of(broken.check_guard_pages)
        assert (failure.slot, failure.step, "not alive" in str(failure)) == (slot.name, slot.last, True)
        assert "differs" in str(failure_of(broken.check_poison))


def test_every_overlap_is_caught_before_anything_runs(prover):
    layout = prover.layout
    pairs = [(one, other) for one in layout.slots for other in layout.slots if one.first < other.first <= one.last]
    assert len(pairs) > 20
    for one, other in pairs:
        broken = Layout(layout.slots, {**layout.offsets, other.name: layout.offsets[one.name] + one.bytes - 64})
        assert failure_of(lambda broken=broken: check_overlaps(broken)).check.name == "overlaps"


def test_scratch_that_is_sized_for_two_threads_passes_with_two_and_is_caught(prover):
    (slot,) = [slot for slot in prover.layout.slots if slot.name == "conv5_scratch"]
    broken = replanned(prover, slot.name, bytes=slot.bytes - 3 * 16 * 32 * 4)  # of its five threads' rows
    assert broken.probe.observe(Experiment("after", 2), broken.layout).finished
    assert "with 3 threads" in str(failure_of(broken.check_guard_pages))


def test_a_result_that_is_born_too_late_is_caught(prover):
    """The bands' packed output must be alive from the loop's first step."""
    assert "differs" in str(failure_of(replanned(prover, "quantize1", first=2).check_poison))
