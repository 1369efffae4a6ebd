"""Holds devprof's verdicts on generated jobs against the kernels of virtual boards."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from support.generated.boards import quiet_board
from support.generated.jobs import Job, generate
from support.generated.trials import Fault, Trial, try_job

from benchmarks.common import Row, Setting

# The largest share of the jobs that may have each fault.
_MOST = {
    Fault.FALSE_PASS: 0,
    Fault.FALSE_FAILURE: 0.01,
    Fault.UNKNOWN: 0.05,
    Fault.WRONG_TOTAL: 0.05,
    Fault.WRONG_BOUNDS: 0.01,
    Fault.NO_TRUTH: 0.02,
}
_JOBS_FOR_EACH_BOOT = 90


def _try_on_one_board(jobs: Sequence[Job], setting: Setting) -> list[Trial]:
    folder = Path(tempfile.mkdtemp(dir=setting.folder))
    trials = []
    with quiet_board(jobs[0].board, folder) as board:
        for job in jobs:
            trials.append(trial := try_job(job, board, setting.keep or folder))
            if trial.faults or setting.keep:
                print(trial, flush=True)
    return trials


def _batches(jobs: Sequence[Job]) -> list[list[Job]]:
    """Returns the jobs in groups that each take one board, the largest first, so that the last to end is short."""
    batches = []
    for board in dict.fromkeys(job.board for job in jobs):
        own = [job for job in jobs if job.board == board]
        count = math.ceil(len(own) / _JOBS_FOR_EACH_BOOT)
        batches += [own[start::count] for start in range(count)]
    return sorted(batches, key=len, reverse=True)


def generated_jobs(setting: Setting) -> Iterator[Row]:
    """Yields the share of the jobs that have each fault. Each such job is printed as it ends."""
    batches = _batches([generate(seed) for seed in setting.seeds])
    with ProcessPoolExecutor(setting.boards) as pool:
        trials = [trial for batch in pool.map(_try_on_one_board, batches, [setting] * len(batches)) for trial in batch]
    with_truth = sum(Fault.NO_TRUTH not in trial.faults for trial in trials)
    for fault, most in _MOST.items():
        seeds = sorted(trial.job.seed for trial in trials if fault in trial.faults)
        whole = len(trials) if fault is Fault.NO_TRUTH else with_truth
        detail = f"{len(seeds)} of {whole}" + (f"; seeds {' '.join(map(str, seeds))}" if seeds else "")
        yield Row(f"generated jobs: {fault}", len(seeds) / whole if whole else math.nan, detail, at_most=most)
