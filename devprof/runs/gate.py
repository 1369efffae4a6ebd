"""Holds each result of a farm against its counterpart in an earlier run."""

from pathlib import Path

from msgspec.structs import replace

from devprof.compare.growth import Allowance, compare_results, counterpart
from devprof.model import Finding, Result
from devprof.runs import store

_COUNTERPART = "baseline.json"


def _compared(result: Result, old: Result | None, allowance: Allowance) -> Result:
    if old is None:
        message = "The baseline has no result for this program and target."
        return result.adding(Finding(code="no-baseline", message=message))
    changes, findings = compare_results(old, result, allowance)
    return replace(result, changes=changes).adding(*findings)


def _allowance(manifest: store.Manifest) -> Allowance:
    return Allowance.parse(manifest.max_growth or "5%")


class GrowthGate:
    """Reads the baseline at once, since an earlier run in the farm's own folder is about to be moved aside."""

    def __init__(self, manifest: store.Manifest) -> None:
        self._allowance = _allowance(manifest)
        self._baseline = store.load_run(Path(manifest.baseline)) if manifest.baseline else None

    def review(self, result: Result, folder: Path) -> Result:
        """The job's `folder` keeps the counterpart, so that the comparison can be made again without the baseline."""
        if self._baseline is None or result.error:
            return result
        old = counterpart(result, self._baseline.results, alone=False)
        if old:
            store.RESULT.save(folder / _COUNTERPART, old)
        return _compared(result, old, self._allowance)


def review_again(manifest: store.Manifest, result: Result, folder: Path) -> Result:
    if manifest.baseline is None or result.error:
        return result
    kept = folder / _COUNTERPART
    return _compared(result, store.RESULT.load(kept) if kept.is_file() else None, _allowance(manifest))
