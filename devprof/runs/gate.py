"""Holds each result of a farm against its counterpart in an earlier run, and says what was not compared."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.compare.growth import Allowance, compare_results, counterpart
from devprof.model import Finding, Result, Run
from devprof.report.summary import title
from devprof.runs import store

# Each job's folder keeps its counterpart, and the first job's the whole baseline.
_COUNTERPART, _BASELINE = "baseline.json", "baseline-run.json"


def _compared(result: Result, old: Result | None, allowance: Allowance) -> Result:
    if old is None:
        message = "The baseline has no result for this program and target."
        return result.adding(Finding(code="no-baseline", severity="warning", message=message))
    changes, findings = compare_results(old, result, allowance)
    return replace(result, changes=changes).adding(*findings)


def _allowance(manifest: store.Manifest) -> Allowance:
    return Allowance.parse(manifest.max_growth or "5%")


def _arguments(result: Result) -> tuple[str, ...]:
    return result.run.arguments if result.run else ()


def _counterpart(result: Result, baseline: Run) -> Result | None:
    """Jobs of one name on one target are told apart by their arguments, and then by their place in the plan."""

    def unlikeness(old: Result) -> tuple[bool, bool]:
        return _arguments(old) != _arguments(result), old.folder != result.folder

    namesakes = [old for old in baseline.results if old.program == result.program]
    return counterpart(result, sorted(namesakes, key=unlikeness), alone=False)


def _baseline_copy(manifest: store.Manifest, path: Path) -> Path:
    return path / manifest.jobs[0].folder / _BASELINE


def _kept_baseline(manifest: store.Manifest, path: Path) -> Run | None:
    copy = _baseline_copy(manifest, path)
    return store.RUN.load(copy) if copy.is_file() else None


def _names(results: Sequence[Result]) -> str:
    """All of them: a job that is not named would pass for compared."""
    return "; ".join(map(title, results))


def _what_was_not_compared(run: Run, baseline: Run | None) -> list[str]:
    """A sentence for each side that has such jobs."""
    sentences = []
    if new := [result for result in run.results if not result.changes]:
        sentences.append(f"Not compared, of this run: {_names(new)}.")
    if baseline:
        used = {id(_counterpart(result, baseline)) for result in run.results if result.changes}
        if old := [result for result in baseline.results if id(result) not in used]:
            sentences.append(f"Not compared, of the baseline: {_names(old)}.")
    return sentences


def _with_coverage(run: Run, baseline: Run | None) -> Run:
    """A run has no findings of its own, so its first result bears the one about all of them."""
    sentences = _what_was_not_compared(run, baseline)
    if not sentences or not run.results:
        return run
    first, *rest = run.results
    if any(result.changes for result in run.results):
        finding = Finding(code="not-compared", severity="warning", message=" ".join(sentences))
    else:
        advice = "Jobs are matched by name and target; keep those, or choose another baseline."
        message = " ".join(["Nothing was compared with the baseline.", *sentences, advice])
        finding = Finding(code="nothing-to-compare", severity="error", message=message)
    return replace(run, results=(first.adding(finding), *rest))


class GrowthGate:
    """Reads the baseline at once, since an earlier run in the farm's own folder is about to be moved aside.

    `resumed` is the folder of a farm that goes on. If that is its baseline too, the copy from its start is meant.
    """

    def __init__(self, manifest: store.Manifest, resumed: Path | None = None) -> None:
        self._manifest, self._allowance = manifest, _allowance(manifest)
        self._baseline: Run | None = None
        if not manifest.baseline:
            return
        if resumed and Path(manifest.baseline).resolve() in (resumed.resolve(), resumed.resolve() / "result.json"):
            self._baseline = _kept_baseline(manifest, resumed) or Run()
        else:
            self._baseline = store.load_run(Path(manifest.baseline))

    def keep_baseline(self, path: Path) -> None:
        """Copies it into the run's folder, so that the run can be analysed again without it."""
        if self._baseline:
            store.RUN.save(_baseline_copy(self._manifest, path), self._baseline, durable=True)

    def review(self, result: Result, folder: Path) -> Result:
        """The job's `folder` keeps the counterpart, which a farm that is resumed with another baseline has lost."""
        if self._baseline is None or result.error:
            return result
        old = _counterpart(result, self._baseline)
        if old:
            store.RESULT.save(folder / _COUNTERPART, old)
        return _compared(result, old, self._allowance)

    def sum_up(self, run: Run) -> Run:
        """The finished run, which fails if it was to be compared and no job was."""
        return _with_coverage(run, self._baseline) if self._baseline else run


def review_again(manifest: store.Manifest, result: Result, folder: Path) -> Result:
    if not manifest.baseline or result.error:
        return result
    kept = folder / _COUNTERPART
    return _compared(result, store.RESULT.load(kept) if kept.is_file() else None, _allowance(manifest))


def sum_up_again(manifest: store.Manifest, run: Run, path: Path) -> Run:
    if not manifest.baseline:
        return run
    return _with_coverage(run, _kept_baseline(manifest, path))
