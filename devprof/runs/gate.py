"""Holds each result of a farm against its counterpart in an earlier run, and says what was not compared."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, compare_results, counterpart, is_complete
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Run
from devprof.report.content.summary import title
from devprof.runs import archive
from devprof.runs.baseline import COUNTERPART, open_baseline
from devprof.store import run_folder

# The first job's folder keeps the whole baseline.
_BASELINE = "baseline-run.json"


def _compared(result: Result, old: Result | None, manifest: run_folder.Manifest) -> Result:
    if old is None and manifest.accept:
        return result
    if old is None:
        message = "The baseline has no result for this program and target."
        return result.adding(Finding.of(Code.NO_BASELINE, message))
    changes, findings = compare_results(old, result, _allowance(manifest), "accept" if manifest.accept else "fail")
    return replace(result, changes=changes).adding(*findings)


def _allowance(manifest: run_folder.Manifest) -> Allowance:
    return Allowance.parse(manifest.max_growth or "5%")


def _counterpart(result: Result, baseline: Run) -> Result | None:
    return counterpart(result, baseline.results, is_only_one=False)


def _baseline_copy(manifest: run_folder.Manifest, path: Path) -> Path:
    return path / manifest.jobs[0].folder / _BASELINE


def _kept_baseline(manifest: run_folder.Manifest, path: Path) -> Run | None:
    copy = _baseline_copy(manifest, path)
    return run_folder.RUN.load(copy) if copy.is_file() else None


def _names(results: Sequence[Result]) -> str:
    """Names every one of the results, since a job that is not named would pass for compared."""
    return "; ".join(map(title, results))


def _what_was_not_compared(run: Run, baseline: Run | None) -> list[str]:
    """Returns a sentence for each side that has jobs which were not compared."""
    sentences = []
    if new := [result for result in run.results if not result.changes]:
        sentences.append(f"Not compared, of this run: {_names(new)}.")
    if baseline:
        used = {id(_counterpart(result, baseline)) for result in run.results if result.changes}
        if old := [result for result in baseline.results if id(result) not in used]:
            sentences.append(f"Not compared, of the baseline: {_names(old)}.")
    return sentences


def _with_coverage(run: Run, baseline: Run | None) -> Run:
    """Adds the finding that names the jobs which were not compared. The first result bears it, as a run has none."""
    sentences = _what_was_not_compared(run, baseline)
    if not sentences or not run.results:
        return run
    first, *rest = run.results
    if any(result.changes for result in run.results):
        finding = Finding.of(Code.NOT_COMPARED, " ".join(sentences))
    else:
        advice = "Jobs are matched by name and target; keep those, or begin anew with --accept."
        message = " ".join(["Nothing was compared with the baseline.", *sentences, advice])
        finding = Finding.of(Code.NOTHING_TO_COMPARE, message)
    return replace(run, results=(first.adding(finding), *rest))


def _opened(manifest: run_folder.Manifest, path: Path, resumed: Path | None) -> Run:
    programs = {job.request.name for job in manifest.jobs}
    baseline = open_baseline(path, programs, before=resumed)
    if baseline is None and not manifest.accept:
        raise InputError(
            f"There is no run at {path} to take as the baseline.",
            "Check the plan's baseline. If this is the first night, add --accept.",
        )
    return baseline or Run(command="baseline")


class GrowthGate:
    """Holds a farm's results against its baseline.

    It reads that at once, since an earlier run in the farm's own folder is about to be moved aside.
    `resumed` is the folder of a farm that goes on. If that is its baseline too, the copy from its start is meant.
    """

    def __init__(self, manifest: run_folder.Manifest, resumed: Path | None = None) -> None:
        _allowance(manifest)  # a bad one is refused before any board is used
        self._manifest = manifest
        self._baseline: Run | None = None
        if not manifest.baseline:
            return
        if resumed and Path(manifest.baseline).resolve() in (resumed.resolve(), resumed.resolve() / "result.json"):
            self._baseline = _kept_baseline(manifest, resumed) or Run()
        else:
            self._baseline = _opened(manifest, Path(manifest.baseline), resumed)

    def keep_baseline(self, path: Path) -> None:
        """Copies the baseline into the run's folder, so that the run can be analysed again without it."""
        if self._baseline:
            run_folder.RUN.save(_baseline_copy(self._manifest, path), self._baseline, durable=True)

    def review(self, result: Result, folder: Path) -> Result:
        """Compares one job's result with its counterpart in the baseline.

        The job's `folder` keeps that, since a farm that is resumed with another baseline has lost it.
        """
        if self._manifest.accept and is_complete(result):
            archive.mark_accepted(folder)
        if self._baseline is None or result.error:
            return result
        old = _counterpart(result, self._baseline)
        if old:
            run_folder.RESULT.save(folder / COUNTERPART, old)
        return _compared(result, old, self._manifest)

    def sum_up(self, run: Run) -> Run:
        """Returns the finished run, which fails if it was to be compared and no job was."""
        if self._baseline is None or self._manifest.accept:
            return run
        return _with_coverage(run, self._baseline)


def review_again(manifest: run_folder.Manifest, result: Result, folder: Path) -> Result:
    if not manifest.baseline or result.error:
        return result
    kept = folder / COUNTERPART
    return _compared(result, run_folder.RESULT.load(kept) if kept.is_file() else None, manifest)


def sum_up_again(manifest: run_folder.Manifest, run: Run, path: Path) -> Run:
    if not manifest.baseline or manifest.accept:
        return run
    return _with_coverage(run, _kept_baseline(manifest, path))
