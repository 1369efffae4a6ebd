"""Opens a baseline: one run, or a folder of them in which each job has its own."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.compare.runs.reference import reference_of
from devprof.compare.runs.series import JobResultInRun, StoredRun, tracks_of
from devprof.model import Code, Result, Run
from devprof.runs import archive
from devprof.store import run_folder

# The folder of a farm's job keeps the result that the job was held against.
COUNTERPART = "baseline.json"


def _failed_its_gate(sighting: JobResultInRun) -> bool:
    return not sighting.is_accepted and any(finding.code == Code.GROWTH for finding in sighting.result.findings)


def _result_of(reference: JobResultInRun) -> Result:
    """Growth that failed its night does not become the rule just because the runs before it were deleted."""
    kept = Path(reference.night.path, reference.result.folder or "", COUNTERPART)
    if _failed_its_gate(reference) and kept.is_file():
        return run_folder.RESULT.load(kept)
    return reference.result


def _composed(nights: Sequence[StoredRun], programs: Collection[str | None]) -> Run:
    """Leaves out the jobs that are retired: in neither the latest run nor `programs`."""
    results = []
    for track in tracks_of(nights):
        last, reference = track[-1], reference_of(track)
        if reference and (last.night is nights[-1] or last.result.program in programs):
            results.append(replace(_result_of(reference), program=last.result.program, folder=last.result.folder))
    return Run(command="baseline", results=tuple(results))


def _earlier(nights: list[StoredRun], run: str | Path) -> list[StoredRun]:
    for index, night in enumerate(nights):
        if os.path.realpath(night.path) == os.path.realpath(run):
            return nights[:index]
    return nights


def open_baseline(path: Path, programs: Collection[str | None], *, before: str | Path | None = None) -> Run | None:
    """None if there is no measurement at `path`. If the run `before` is in that folder, only earlier ones count."""
    if archive.is_one_run(path):
        return run_folder.load_run(path)
    nights = [night for night in archive.load_nights([path]) if night.command in ("farm", "flash-and-measure")]
    if before:
        nights = _earlier(nights, before)
    return _composed(nights, programs) if nights else None
