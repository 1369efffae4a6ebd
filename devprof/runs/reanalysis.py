"""Works out a run's results again, from its folder alone: no board, no project, no cache and no tool."""

import os
from pathlib import Path

from msgspec.structs import replace

from devprof import __version__
from devprof.errors import InputError
from devprof.jobs.contents import check_contents, lost_evidence
from devprof.jobs.kinds import conclude, procedure_for
from devprof.model import Code, Failure, Finding, Result, Run
from devprof.options.request import Job
from devprof.runs.gate import review_again, sum_up_again
from devprof.runs.suggestions import with_commands_of
from devprof.store import run_folder

_AS_SAVED = Finding.of(
    Code.NOT_ANALYSED, "The run folder does not hold this job's evidence, so this is its saved result."
)
_FAILURE_AS_SAVED = Finding.of(
    Code.NOT_ANALYSED,
    "The evidence in the run folder shows no failure, but some of it may have been lost, so this is the saved result.",
)


def _parts(result: Result) -> dict[str, bool]:
    """Says which of the parts that each come from a file of evidence a result has."""
    keys = ("run", "debug_info", "heap", "rss", "job", "processes", "timeline", "marks", "stacks_file", "leak")
    return {key: bool(getattr(result, key)) for key in keys} | {
        "run.output": bool(result.run and result.run.output),
        "rss.ledger": bool(result.rss and result.rss.ledger),
    }


def _check_against_saved(saved: Result, result: Result, folder: Path) -> None:
    """Refuses a result that shows less than the saved one. Nothing else tells what a job without a list has lost."""
    has_now = _parts(result)
    lacking = [key for key, had in _parts(saved).items() if had and not has_now[key]]
    if len(result.inputs) < len(saved.inputs):
        lacking.append("inputs")
    if saved.system and len(result.timeline) < len(saved.timeline):
        lacking.append("timeline")
    if saved.leak and result.leak and result.leak.runs < saved.leak.runs:
        lacking.append("leak.runs")
    if lacking:
        raise lost_evidence(folder, f"has lost the evidence for the result's `{lacking[0]}`")


def _analyse_job(manifest: run_folder.Manifest, job: Job, folder: Path, saved: Result) -> Result:
    if saved.error:
        return saved  # what stopped it happened on the host, and left no evidence
    if saved.shrink:
        return saved.adding(_AS_SAVED)  # the checks leave only their verdicts
    is_intact = check_contents(folder)
    result = conclude(job.request, folder)
    if result is None:
        # The first release had neither, and kept nothing that a result could be worked out from.
        if saved.timeline or saved.system or any(folder.rglob("facts.json")):
            raise lost_evidence(folder, "has lost a part of its evidence")
        return saved.adding(_AS_SAVED)
    result = replace(result, folder=job.folder, label=saved.label, commit=saved.commit, uncommitted=saved.uncommitted)
    result = review_again(manifest, with_commands_of(saved, result), folder)
    # A list says nothing of the files that a review keeps, or of those that were lost before a run was resumed.
    if is_intact and not manifest.baseline and not procedure_for(job.request).iterates:
        return result
    _check_against_saved(saved, result, folder)
    return saved.adding(_FAILURE_AS_SAVED) if saved.exit_code and not result.exit_code else result


def analyse_run(path: Path) -> Run:
    """Returns the run with each result worked out again. It has an error if a job has not been run to its end."""
    manifest, run = run_folder.load_manifest(path), run_folder.load_run(path)
    results, had_results = [], {result.folder for result in run.results}
    for job in manifest.jobs:
        if saved := run_folder.saved_result(path / job.folder):
            results.append(_analyse_job(manifest, job, path / job.folder, saved))
        elif run.complete or job.folder in had_results:
            raise lost_evidence(path / job.folder / "job.json", "is missing")
    run = replace(run, devprof=__version__, run_dir=os.path.abspath(path), results=tuple(results))
    run = run_folder.masked_run(run, path)
    if len(results) < len(manifest.jobs):
        message = f"The run was cut short: {len(results)} of its {len(manifest.jobs)} jobs have a result."
        return replace(run, error=Failure.of(InputError(message, f"Go on with --resume {path}"), "analyse"))
    return sum_up_again(manifest, run, path)
