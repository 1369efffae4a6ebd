"""Finds how each job's figures moved over a series of runs: its steps, and its growth over the whole span."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, compare_results, differing_conditions, named_like
from devprof.compare.runs.series import JobResultInRun, JobSeries, StoredRun, series_by_job, since_accepted
from devprof.compare.runs.totals import Totals, totals_of, with_first_total
from devprof.model import Change, Code, Finding, HistoryPoint, HistoryStep, JobHistory, Result, Share
from devprof.model.metrics import METRICS

_NO_ALLOWANCE = Allowance(0, 0)
# A step is so many times the job's usual move from one run to the next. It takes some runs to know what is usual.
_USUAL_MOVES_IN_A_STEP = 5
_FEWEST_MOVES = 7
_MOST_PLACES = 5
_FOLLOWED = [metric for metric in METRICS if metric.has_history]


def _point(entry: JobResultInRun) -> HistoryPoint:
    result = entry.result
    point = HistoryPoint(
        run=entry.run.path,
        started=entry.run.started,
        label=result.label,
        commit=result.commit,
        uncommitted=result.uncommitted,
        status=result.status,
        accepted=entry.is_accepted,
    )
    if not entry.is_complete:
        return point
    known = {metric: value for metric in _FOLLOWED if (value := metric.read(result)) is not None}
    named: dict[str, Any] = {metric.history_field: value for metric, value in known.items() if metric.history_field}
    return replace(
        point, figures=tuple(Share(name=metric.key, bytes=value) for metric, value in known.items()), **named
    )


def _moves(before: Totals, after: Totals) -> dict[str, float]:
    """Returns how far each total surely moved, either way, by its key."""
    gains = {metric.key: now.gain_since(before[metric]) for metric, now in after.items() if metric in before}
    return {key: max(0, gain.least, -gain.most) for key, gain in gains.items()}


def _usual_moves(series: Sequence[Totals]) -> dict[str, float]:
    """Returns each total's median move from one run to the next, in bytes.

    What moves every night is creep or jitter, and no one night is to blame for it.
    """
    all_moves = [_moves(before, after) for before, after in itertools.pairwise(series)]
    usual = {}
    for name in set(itertools.chain(*all_moves)):
        known = [moves[name] for moves in all_moves if name in moves]
        if len(known) >= _FEWEST_MOVES:
            usual[name] = statistics.median(known)
    return usual


def _least_steps(totals: Totals, usual: dict[str, float]) -> dict[str, float]:
    return {
        metric.key: max(total.noise, _USUAL_MOVES_IN_A_STEP * usual.get(metric.key, 0))
        for metric, total in totals.items()
    }


def _step_changes(old: Result, new: Result, moved: dict[str, float]) -> tuple[Change, ...]:
    """Returns the totals that moved by more than the bytes under their key, then the largest contributors, or none."""
    changes, _ = compare_results(old, new, _NO_ALLOWANCE)
    totals = [change for change in changes if change.metric in moved and abs(change.gain) > moved[change.metric]]
    if not totals:
        return ()
    places = [change for change in changes if change.scope in ("buffer", "site", "outside-rss", "system")]
    rows = [change for change in changes if change.scope == "ledger"]
    largest = [sorted(group, key=lambda change: -abs(change.gain))[:_MOST_PLACES] for group in (places, rows)]
    return (*totals, *itertools.chain(*largest))


def _steps(series: JobSeries, totals: dict[int, Totals], points: dict[int, HistoryPoint]) -> Iterator[HistoryStep]:
    """Yields the moves that stand out. `totals` and `points` are by the number of their run."""
    whole = [entry for entry in series if entry.is_complete]
    usual = _usual_moves([totals[entry.number] for entry in whole])
    for before, after in itertools.pairwise(whole):
        least = _least_steps(totals[after.number], usual)
        moves = _moves(totals[before.number], totals[after.number])
        moved = {name: least[name] for name, move in moves.items() if move > least[name]}
        if moved and (changes := _step_changes(before.result, after.result, moved)):
            yield HistoryStep(
                at=points[after.number],
                before=points[before.number],
                changes=changes,
                conditions=tuple(differing_conditions(before.result, after.result)),
            )


def _over_the_span(span: list[JobResultInRun], allowance: Allowance | None) -> tuple[tuple[Change, ...], list[Finding]]:
    """Compares the two ends of a span as `diff` does. With no allowance, nothing fails."""
    if len(span) < 2 and not (span and span[0].is_accepted):
        message = "Fewer than two runs measured this job to its end, so it has no trend."
        return (), [Finding.of(Code.NO_BASELINE, message)]
    first = with_first_total(span[0].result, (entry.result for entry in span[1:-1]))
    return compare_results(first, span[-1].result, allowance or _NO_ALLOWANCE, "fail" if allowance else "ignore")


def _about_the_end(series: JobSeries, latest: StoredRun, *, gated: bool) -> Iterator[Finding]:
    last = series[-1]
    if not last.is_complete:
        ending = "was not watched to its end" if last.result.status == "ok" else f"ended as {last.result.status}"
        message = f"Its latest run, {last.run.path}, {ending}, so its present figures are not known."
        yield Finding.of(Code.NOT_MEASURED, message, severity="error" if gated else "warning")
    elif last.run is not latest and latest.command == "farm":
        message = f"The latest run, {latest.path}, has no result for this job."
        yield Finding.of(Code.NOT_MEASURED, message, severity="warning")


def _history(series: JobSeries, latest: StoredRun, allowance: Allowance | None) -> Result:
    totals = {entry.number: totals_of(entry.result) for entry in series}
    points = {entry.number: _point(entry) for entry in series}
    span = since_accepted(series)
    changes, findings = _over_the_span(span, allowance)
    history = JobHistory(
        points=tuple(points.values()),
        steps=tuple(_steps(series, totals, points)),
        since=points[span[0].number] if changes else None,
        max_growth=None if allowance is None else str(allowance),
    )
    newest = (span or series)[-1].result
    result = replace(named_like(newest), board=newest.board, engine=newest.engine, changes=changes, history=history)
    return result.adding(*findings, *_about_the_end(series, latest, gated=allowance is not None))


def histories(runs: Sequence[StoredRun], allowance: Allowance | None) -> list[Result]:
    """Returns a result for each job of `runs`, which begin with the oldest and hold at least one."""
    results = [_history(series, runs[-1], allowance) for series in series_by_job(runs)]
    if allowance and not any(result.changes for result in results):
        message = "No job was measured in two of these runs, so growth could not be checked."
        results[0] = results[0].adding(Finding.of(Code.NOTHING_TO_COMPARE, message))
    return results
