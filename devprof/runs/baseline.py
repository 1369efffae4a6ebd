"""Opens a baseline: one run, or a folder of them in which each job has its own."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.compare.runs.reference import reference_of
from devprof.compare.runs.series import JobResultInRun, StoredRun, series_by_job
from devprof.model import Code, Result, Run
from devprof.runs import archive
from devprof.store import run_folder

# The folder of a farm's job keeps the result that the job was held against.
COUNTERPART = "baseline.json"


def _failed_its_gate(entry: JobResultInRun) -> bool:
    return not entry.is_accepted and any(finding.code == Code.GROWTH for finding in entry.result.findings)


def _result_of(reference: JobResultInRun) -> Result:
    """Returns the result to compare with: the reference's, or its own baseline if it failed against that.

    So growth does not become the rule just because the runs before it were deleted.
    """
    kept = Path(reference.run.path, reference.result.folder or "", COUNTERPART)
    if _failed_its_gate(reference) and kept.is_file():
        return run_folder.RESULT.load(kept)
    return reference.result


def _composed(runs: Sequence[StoredRun], programs: Collection[str | None]) -> Run:
    """Makes a run of each job's reference, but for retired jobs: those in neither the latest run nor `programs`."""
    results = []
    for series in series_by_job(runs):
        last, reference = series[-1], reference_of(series)
        if reference and (last.run is runs[-1] or last.result.program in programs):
            results.append(replace(_result_of(reference), program=last.result.program, folder=last.result.folder))
    return Run(command="baseline", results=tuple(results))


def _earlier(runs: list[StoredRun], path: str | Path) -> list[StoredRun]:
    for index, run in enumerate(runs):
        if os.path.realpath(run.path) == os.path.realpath(path):
            return runs[:index]
    return runs


def open_baseline(path: Path, programs: Collection[str | None], *, before: str | Path | None = None) -> Run | None:
    """Opens the baseline at `path`, or returns None if there is no measurement there.

    If the run `before` is in that folder, only earlier ones count.
    """
    if archive.is_one_run(path):
        return run_folder.load_run(path)
    runs = [run for run in archive.load_runs([path]) if run.command in ("farm", "flash-and-measure")]
    if before:
        runs = _earlier(runs, before)
    return _composed(runs, programs) if runs else None
