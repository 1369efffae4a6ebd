"""Compares a run's peak RSS with what was predicted for it."""

from devprof.base.units import size
from devprof.model import Code, Finding, Result

# A run is far from its prediction when it lies outside the tolerance by this share of the prediction.
_FAR = 0.10
# The tolerance of an estimate that states none, as a share of it.
_DEFAULT_TOLERANCE = 0.05


def prediction_findings(result: Result) -> list[Finding]:
    """Returns a finding if the run is far from its prediction.

    A run that did not finish can show only that the prediction was too low.
    """
    estimate, job = result.estimate, result.job
    if estimate is None or not estimate.rss_bytes or job is None or job.peak_bytes is None:
        return []
    predicted, measured = estimate.rss_bytes, job.peak_bytes
    tolerance = estimate.tolerance_bytes
    if tolerance is None:
        tolerance = round(predicted * _DEFAULT_TOLERANCE)
    difference = measured - predicted
    finished = job.complete and result.ran_to_end
    if abs(difference) <= tolerance + predicted * _FAR or (difference < 0 and not finished):
        return []
    amount = size(measured) if finished else f"at least {size(measured)}"
    message = (
        f"The job took {amount}, which is {measured / predicted:.2f} times the predicted {size(predicted)} "
        f"± {size(tolerance)}. Go by the run, whose ledger shows where the memory is."
    )
    if estimate.baseline == "default":
        message += " If the board's libraries differ from Debian 12's, `targets check` corrects the prediction."
    return [Finding.of(Code.PREDICTION_OFF, message, bytes=difference)]
