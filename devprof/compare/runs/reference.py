"""Chooses the earlier result of a job that a new one is held against."""

from devprof.compare.runs.series import JobResultInRun, JobSeries, since_accepted
from devprof.compare.runs.totals import pair_totals, with_first_total
from devprof.model import Result
from devprof.model.verdicts import Verdict, judge, worst


def _is_lower(old: Result, new: Result) -> bool:
    """Says whether some total surely fell by more than its noise, while none may have risen by as much or is gone."""
    pairing = pair_totals(old, new)
    if any(metric not in pairing.new for metric in pairing.old):
        return False
    gains = [(pairing.new[metric].gain_since(then), then.noise) for metric, then in pairing.old.items()]
    fell = any(gain.most < -noise for gain, noise in gains)
    return fell and worst(judge(gain, noise) for gain, noise in gains) is Verdict.PASS


def reference_of(series: JobSeries) -> JobResultInRun | None:
    """Returns the job's first result or its last accepted one, until a run that passes takes less memory.

    So growth adds up against it from night to night, and a saving that is lost again counts as growth. If it has no
    total, it gets that of the first run after it that has one.
    """
    span = since_accepted(series)
    if not span:
        return None
    reference, *later = span
    for entry in later:
        if entry.result.status == "ok" and _is_lower(reference.result, entry.result):
            reference = entry
        else:
            reference = reference._replace(result=with_first_total(reference.result, [entry.result]))
    return reference
