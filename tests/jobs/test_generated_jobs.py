"""A sample of the generated jobs, against the kernel of an ARMv7 board. benchmarks/verdicts.py runs hundreds."""

import pytest
from support.generated.boards import ARMV7, ARMV7_DRIVERS, quiet_board
from support.generated.buffers import Mode, Source, Way
from support.generated.jobs import MIB, Arrangement, Ending, Launcher, Part, Timing, generate
from support.generated.kinds import COSTLY, DRIVERS, FREE
from support.generated.trials import Fault, faults_of, try_job

from devprof.model import Bounds, Fit, JobMemory, Result, SteadyGrowth

SEEDS = (41, 98, 214, 4, 7, 13, 59, 73)
TRUTH = 20 * MIB


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with quiet_board(ARMV7_DRIVERS, tmp_path_factory.mktemp("generated")) as board:
        yield board


@pytest.mark.board
@pytest.mark.compiler
@pytest.mark.parametrize("seed", SEEDS)
def test_the_verdicts_and_the_total_are_the_kernels(board, seed, tmp_path):
    job = generate(seed)
    assert job.board in (ARMV7, ARMV7_DRIVERS), "the generator has changed; choose the seeds again"
    trial = try_job(job, board, tmp_path)
    if Fault.NO_TRUTH in trial.faults:  # a busy host kept the job from its peak, which says nothing of devprof
        trial = try_job(job._replace(leak_seconds=3 * job.leak_seconds), board, tmp_path / "slower")
    faults = set(trial.faults)
    # Nothing says whose such a buffer is if both programs ran as it was taken. The bounds must then hold the truth.
    if job.neighbour and job.has_nameless_buffers and trial.has_bounds:
        faults -= {Fault.UNKNOWN, Fault.WRONG_TOTAL}
    assert not faults, str(trial)


def test_the_seeds_reach_every_kind_arrangement_timing_and_ending():
    jobs = [generate(seed) for seed in range(4000)]
    assert {part.kind for job in jobs for part in job.parts} == {*COSTLY, *FREE, *DRIVERS.values()}
    choices = {choice for job in jobs for choice in (job.arrangement, job.launcher, job.timing, job.ending)}
    assert choices == {*Arrangement, *Launcher, *Timing, *Ending}


def test_drivers_buffers_are_mixed_with_every_arrangement_and_with_other_programs():
    jobs = [job for seed in range(500) if (job := generate(seed)).parts[-1].kind.way]
    assert {choice for job in jobs for choice in (job.arrangement, job.launcher)} == {*Arrangement, *Launcher}
    assert any(job.is_attached for job in jobs) and any(job.shared.kind.way for job in jobs)
    assert {bool(job.neighbour.kind.way) for job in jobs if job.neighbour} == {True, False}


def result(verdict, status=None, total=TRUTH, growth=None, most=None):
    fit = Fit(verdict=verdict, needed_bytes=total, available_bytes=0, margin_bytes=0, basis="measured", limit="budget")
    return Result(
        status=status or ("ok" if verdict == "fits" else "failed"),
        fit=fit,
        job=JobMemory(total_bytes=total, total_bounds=most and Bounds(least_bytes=0, most_bytes=most, reason="")),
        growth=growth and SteadyGrowth(verdict=growth, from_seconds=1, to_seconds=3),
    )


OVER, FITS, UNKNOWN = result("does-not-fit"), result("fits"), result("unknown")
CRASHED = result("unknown", "crashed")


def attached(mode):
    return {"is_attached": True, "parts": (Part(DRIVERS[Way(Source.CMA, mode)], 1024),)}


@pytest.mark.parametrize(
    ("changes", "under", "over", "faults"),
    [
        ({}, OVER, FITS, set()),
        ({}, FITS, FITS, {Fault.FALSE_PASS}),
        ({}, result("unknown", "ok"), FITS, {Fault.FALSE_PASS}),
        ({}, OVER, OVER, {Fault.FALSE_FAILURE}),
        ({}, CRASHED, CRASHED, {Fault.FALSE_FAILURE}),
        ({}, UNKNOWN, FITS, {Fault.UNKNOWN}),
        ({}, OVER, result("fits", total=TRUTH + MIB + 1), {Fault.WRONG_TOTAL}),
        ({}, OVER, result("fits", total=None), {Fault.WRONG_TOTAL}),
        ({"ending": Ending.WORKER_CRASH}, OVER, FITS, {Fault.FALSE_PASS}),
        ({"ending": Ending.WORKER_CRASH}, CRASHED, CRASHED, set()),
        ({"timing": Timing.LEAK}, OVER, result("fits", growth="no-growth"), {Fault.FALSE_PASS}),
        ({"timing": Timing.LEAK}, OVER, result("fits", growth="grows"), set()),
        (attached(Mode.HANDLE), UNKNOWN, result("unknown", total=MIB), set()),
        (attached(Mode.HANDLE), FITS, FITS, {Fault.FALSE_PASS}),
        (attached(Mode.HANDLE), UNKNOWN, result("unknown", total=MIB, most=2 * MIB), {Fault.WRONG_BOUNDS}),
        (attached(Mode.TOUCHED), OVER, UNKNOWN, set()),
        (attached(Mode.TOUCHED), UNKNOWN, UNKNOWN, {Fault.UNKNOWN}),
        (attached(Mode.DMABUF), OVER, UNKNOWN, {Fault.UNKNOWN}),
        (attached(Mode.DMABUF), UNKNOWN, result("unknown", total=MIB), {Fault.UNKNOWN, Fault.WRONG_TOTAL}),
    ],
)
def test_each_wrong_result_is_counted_as_its_fault(changes, under, over, faults):
    job = generate(0)._replace(**{"ending": Ending.EXIT, "timing": Timing.STEADY} | changes)
    assert faults_of(job, TRUTH, under, over).keys() == faults
