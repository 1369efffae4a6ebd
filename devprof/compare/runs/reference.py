"""Chooses the earlier result of a job that a new one is held against."""

from devprof.compare.runs.series import JobResultInRun, JobSeries, since_accepted
from devprof.compare.runs.totals import pair_totals
from devprof.model import Result


def _is_lower(old: Result, new: Result) -> bool:
    """Says whether some total fell by more than its noise, while none rose by as much or went missing."""
    pairing = pair_totals(old, new)
    fell = False
    for metric, then in pairing.old.items():
        now = pairing.new.get(metric)
        if now is None or now.bytes - then.bytes > then.noise:
            return False
        fell = fell or then.bytes - now.bytes > then.noise
    return fell


def reference_of(series: JobSeries) -> JobResultInRun | None:
    """Returns the job's first result or its last accepted one, until a run that passes takes less memory.

    So growth adds up against it from night to night, and a saving that is lost again counts as growth.
    """
    span = since_accepted(series)
    if not span:
        return None
    reference, *later = span
    for entry in later:
        if entry.result.status == "ok" and _is_lower(reference.result, entry.result):
            reference = entry
    return reference
