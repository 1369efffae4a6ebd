"""Starts or resumes a run of `farm`: every job of a plan, held against its baseline."""

from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Progress
from devprof.errors import ResumeRefused
from devprof.model import Run
from devprof.options.commands import Farm
from devprof.report.write import write_all
from devprof.runs import resuming
from devprof.runs.gate import GrowthGate
from devprof.runs.plan import read_plan
from devprof.runs.schedule import Scheduler
from devprof.runs.start import manifest_of
from devprof.store import run_folder


def _farm_manifest(plan_path: Path) -> run_folder.Manifest:
    plan, work = read_plan(plan_path)
    return replace(manifest_of("farm", work), retries=plan.retries, baseline=plan.baseline, max_growth=plan.max_growth)


def _run_farm(folder: run_folder.RunFolder, gate: GrowthGate, progress: Progress) -> Run:
    gate.keep_baseline(folder.path)
    run = gate.sum_up(Scheduler(folder, progress, gate.review).run())
    folder.save(run)
    write_all(run, folder.path / "reports")
    return run


def start_farm(plan_path: Path, out: Path | None, progress: Progress, *, label: str | None, accept: bool) -> Run:
    """Runs every job of a plan, and writes all reports into the run's folder."""
    manifest = replace(_farm_manifest(plan_path), label=label, accept=accept)
    gate = GrowthGate(manifest)
    with run_folder.RunFolder.create(out, manifest) as folder:
        return _run_farm(folder, gate, progress)


def resume_farm(path: Path, plan_path: Path | None, progress: Progress, *, label: str | None, accept: bool) -> Run:
    """Runs the jobs of a saved farm that are not finished."""
    planned = _farm_manifest(plan_path) if plan_path else None
    with run_folder.RunFolder.reopen(path, "farm") as folder:
        if accept and not folder.manifest.accept:
            raise ResumeRefused(
                f"This run began without {Farm.accept}.", f"Resume it as it is, then run: devprof accept {path}"
            )
        if planned:
            folder.manifest = resuming.replanned(folder, planned, progress)
        else:
            folder.manifest = resuming.with_environment(folder, None)
        gate = GrowthGate(folder.manifest, folder.path)
        resuming.note_kept_label(folder, label, progress)
        resuming.withhold_stored_values(folder)
        if planned:
            folder.save_manifest()
        return _run_farm(folder, gate, progress)
