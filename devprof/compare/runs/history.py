"""How each job's figures moved over a series of runs: its steps, and its growth over the whole span."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, bare, compare_results, differing_conditions
from devprof.compare.runs.series import JobResultInRun, JobSeries, StoredRun, since_accepted, tracks_of
from devprof.compare.runs.totals import Totals, totals_of
from devprof.model import Change, Code, Finding, HistoryPoint, HistoryStep, JobHistory, Result, Share
from devprof.model.metrics import METRICS

_NO_ALLOWANCE = Allowance(0, 0)
# A step is so many times the job's usual move from one run to the next. It takes some runs to know what is usual.
_USUAL_MOVES_IN_A_STEP = 5
_FEWEST_MOVES = 7
_MOST_PLACES = 5
_FOLLOWED = [metric for metric in METRICS if metric.has_history]


def _point(sighting: JobResultInRun) -> HistoryPoint:
    result = sighting.result
    point = HistoryPoint(
        run=sighting.night.path,
        started=sighting.night.started,
        label=result.label,
        commit=result.commit,
        uncommitted=result.uncommitted,
        status=result.status,
        accepted=sighting.is_accepted,
    )
    if not sighting.is_whole:
        return point
    known = {metric: value for metric in _FOLLOWED if (value := metric.read(result)) is not None}
    named: dict[str, Any] = {metric.history_field: value for metric, value in known.items() if metric.history_field}
    return replace(
        point, figures=tuple(Share(name=metric.key, bytes=value) for metric, value in known.items()), **named
    )


def _moves(before: Totals, after: Totals) -> dict[str, int]:
    """Returns how far each total moved, either way, by its key."""
    return {metric.key: abs(now.bytes - before[metric].bytes) for metric, now in after.items() if metric in before}


def _usual_moves(series: Sequence[Totals]) -> dict[str, float]:
    """For each total. What moves every night is creep or jitter, and no one night is to blame for it."""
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


def _step_changes(old: Result, new: Result, least: dict[str, float]) -> tuple[Change, ...]:
    """Nothing, if the step is gone once like is compared with like."""
    changes, _ = compare_results(old, new, _NO_ALLOWANCE)
    totals = [change for change in changes if change.metric and abs(change.gain) > least.get(change.metric, 0)]
    if not totals:
        return ()
    places = [change for change in changes if change.scope in ("buffer", "site")]
    rows = [change for change in changes if change.scope == "ledger"]
    largest = [sorted(group, key=lambda change: -abs(change.gain))[:_MOST_PLACES] for group in (places, rows)]
    return (*totals, *itertools.chain(*largest))


def _steps(track: JobSeries, totals: dict[int, Totals], points: dict[int, HistoryPoint]) -> Iterator[HistoryStep]:
    """`totals` and `points` are by the number of their night."""
    whole = [sighting for sighting in track if sighting.is_whole]
    usual = _usual_moves([totals[sighting.number] for sighting in whole])
    for before, after in itertools.pairwise(whole):
        least = _least_steps(totals[after.number], usual)
        moves = _moves(totals[before.number], totals[after.number])
        if all(move <= least[name] for name, move in moves.items()):
            continue
        if changes := _step_changes(before.result, after.result, least):
            yield HistoryStep(
                at=points[after.number],
                before=points[before.number],
                changes=changes,
                conditions=tuple(differing_conditions(before.result, after.result)),
            )


def _over_the_span(span: list[JobResultInRun], allowance: Allowance | None) -> tuple[tuple[Change, ...], list[Finding]]:
    """What `diff` says of its two ends. With no allowance, nothing fails."""
    if len(span) < 2 and not (span and span[0].is_accepted):
        message = "Fewer than two runs measured this job to its end, so it has no trend."
        return (), [Finding.of(Code.NO_BASELINE, message)]
    changes, findings = compare_results(span[0].result, span[-1].result, allowance or _NO_ALLOWANCE)
    if allowance is None:
        findings = [finding for finding in findings if finding.severity != "error"]
    return changes, findings


def _about_the_end(track: JobSeries, latest: StoredRun, *, gated: bool) -> Iterator[Finding]:
    last = track[-1]
    if not last.is_whole:
        ending = "was not watched to its end" if last.result.status == "ok" else f"ended as {last.result.status}"
        message = f"Its latest run, {last.night.path}, {ending}, so its present figures are not known."
        yield Finding.of(Code.NOT_MEASURED, message, severity="error" if gated else "warning")
    elif last.night is not latest and latest.command == "farm":
        message = f"The latest run, {latest.path}, has no result for this job."
        yield Finding.of(Code.NOT_MEASURED, message, severity="warning")


def _history(track: JobSeries, latest: StoredRun, allowance: Allowance | None) -> Result:
    totals = {sighting.number: totals_of(sighting.result) for sighting in track}
    points = {sighting.number: _point(sighting) for sighting in track}
    span = since_accepted(track)
    changes, findings = _over_the_span(span, allowance)
    history = JobHistory(
        points=tuple(points.values()),
        steps=tuple(_steps(track, totals, points)),
        since=points[span[0].number] if changes else None,
        max_growth=None if allowance is None else str(allowance),
    )
    newest = (span or track)[-1].result
    result = replace(bare(newest), board=newest.board, engine=newest.engine, changes=changes, history=history)
    return result.adding(*findings, *_about_the_end(track, latest, gated=allowance is not None))


def histories(nights: Sequence[StoredRun], allowance: Allowance | None) -> list[Result]:
    """A result for each job of `nights`, which begin with the oldest and hold at least one."""
    results = [_history(track, nights[-1], allowance) for track in tracks_of(nights)]
    if allowance and not any(result.changes for result in results):
        message = "No job was measured in two of these runs, so growth could not be checked."
        results[0] = results[0].adding(Finding.of(Code.NOTHING_TO_COMPARE, message))
    return results
