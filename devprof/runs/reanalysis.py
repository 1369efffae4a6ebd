"""Works out a run's results again, from its folder alone: no board, no project, no cache and no tool."""

import os
from pathlib import Path

from msgspec.structs import replace

from devprof import __version__
from devprof.jobs.kinds import procedure_for
from devprof.model import Code, Finding, Result, Run
from devprof.options.request import Job
from devprof.runs.gate import review_again, sum_up_again
from devprof.store import run_folder

_AS_SAVED = Finding.of(
    Code.NOT_ANALYSED, "The run folder does not hold this job's evidence, so this is its saved result."
)


def _analyse_job(manifest: run_folder.Manifest, job: Job, folder: Path, saved: Result) -> Result:
    if saved.error:
        return saved  # what stopped it happened on the host, and left no evidence
    if saved.shrink:
        return saved.adding(_AS_SAVED)  # the checks leave only their verdicts
    result = procedure_for(job.request).conclude(folder)
    if result is None:
        return saved.adding(_AS_SAVED)
    result = replace(result, folder=job.folder, label=saved.label, commit=saved.commit, uncommitted=saved.uncommitted)
    return review_again(manifest, result, folder)


def analyse_run(path: Path) -> Run:
    manifest, run = run_folder.load_manifest(path), run_folder.load_run(path)
    results = []
    for job in manifest.jobs:
        if saved := run_folder.saved_result(path / job.folder):
            results.append(_analyse_job(manifest, job, path / job.folder, saved))
    run = replace(run, devprof=__version__, run_dir=os.path.abspath(path), results=tuple(results))
    return sum_up_again(manifest, run, path)
