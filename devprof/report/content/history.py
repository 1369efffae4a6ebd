"""What a history says of one job in words: its verdict, its span, and the size and cause of each step."""

from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.model import Change, Code, Finding, HistoryPoint, HistoryStep, JobHistory, Result
from devprof.model.metrics import METRICS, PEAK_HEAP
from devprof.report.content import causes, summary
from devprof.report.content.outcome import was_not_compared
from devprof.report.content.phrases import place
from devprof.report.document.prose import Verdict, plain

_FIELDS = (*HistoryPoint.__struct_fields__, None)
# The figures that a history follows: those with an attribute in `HistoryPoint`, in its order, and then any others.
FOLLOWED = sorted(
    (metric for metric in METRICS if metric.has_history), key=lambda metric: _FIELDS.index(metric.history_field)
)
# The least noisy total says most of a step's size. One that has even less noise than the heap says no more.
_LEAST_NOISY_FIRST = [
    metric.key for metric in sorted(METRICS, key=lambda metric: max(metric.noise.bytes, PEAK_HEAP.noise.bytes))
]
_MOST_CULPRITS = 2
_COMMIT_DIGITS = 10


class Step(NamedTuple):
    """A step as reports give it: the run in which it came, the total that gives its size, and its cause in words."""

    at: HistoryPoint
    total: Change
    cause: str


def history_of(result: Result) -> JobHistory:
    return result.history or JobHistory(points=())


def figures_by_key(point: HistoryPoint) -> dict[str, int]:
    return {figure.name: figure.bytes for figure in point.figures}


def percent_change(old: int, new: int) -> str:
    """Returns the change from `old` to `new` in percent, or nothing if there is none to give."""
    if old == new or not old:
        return ""
    percent = 100 * (new - old) / old
    return f"{percent:+.2f}%" if abs(percent) < 1 else f"{percent:+.1f}%"


def date_of(point: HistoryPoint) -> str:
    """Returns when a run started, in UTC and to the minute."""
    return plain((point.started or "")[:16].replace("T", " "))


def commit_of(point: HistoryPoint) -> str:
    if point.commit is None:
        return ""
    return plain(point.commit[:_COMMIT_DIGITS]) + ("-dirty" if point.uncommitted else "")


def name_of(point: HistoryPoint) -> str:
    """Returns what the user calls a run: its label, or else its folder."""
    return plain(point.label or point.run.rstrip("/").rpartition("/")[2] or point.run, 60)


def run_in_words(point: HistoryPoint) -> str:
    """Returns a run's name, date and commit, as in `v1.4 (2026-03-02 02:00, 5d41402abc)`."""
    details = ", ".join(filter(None, (date_of(point), commit_of(point))))
    return f"{name_of(point)} ({details})" if details else name_of(point)


def _clearest_total(changes: Sequence[Change]) -> Change:
    """Returns the least noisy of the totals that moved by at least half as much as any."""
    totals = [change for change in changes if change.scope == "total"]
    most = max(abs(change.gain) for change in totals)
    large = [change for change in totals if 2 * abs(change.gain) >= most]
    return min(large, key=lambda change: (*_LEAST_NOISY_FIRST, change.metric).index(change.metric))


def _cause(step: HistoryStep, gain: int) -> str:
    """Names the places that moved as the step did, or else the ledger's rows; and what else changed."""
    alike = [change for change in step.changes if change.gain * gain > 0]
    places = [change for change in alike if change.scope in causes.PLACES]
    culprits = places or [change for change in alike if change.scope == "ledger"]
    clauses = [
        f"{place(change.name, change.source)} {size(change.gain, signed=True)}" for change in culprits[:_MOST_CULPRITS]
    ]
    if step.conditions:
        clauses.append(f"also changed: {plain(listing(list(step.conditions)))}")
    return "; ".join(clauses) or "no one buffer or site"


def explained(step: HistoryStep) -> Step:
    """Returns the step with its size and its cause."""
    total = _clearest_total(step.changes)
    return Step(step.at, total, _cause(step, total.gain))


def _moved(change: Change) -> str:
    percent = percent_change(change.old_bytes, change.new_bytes)
    return f"{causes.went_from_to(change)} ({percent})" if percent else causes.went_from_to(change)


def _steps_clause(steps: Sequence[HistoryStep]) -> str:
    """Counts the steps and names the largest rise, or the largest fall if none rose."""

    def rises_first(step: HistoryStep) -> tuple[bool, int]:
        gain = _clearest_total(step.changes).gain
        return gain > 0, abs(gain)

    largest = explained(max(steps, key=rises_first))
    which = "one step," if len(steps) == 1 else f"{len(steps):,} steps, such as that"
    return f"{which} on {run_in_words(largest.at)}: {largest.cause}"


def _how_it_came(result: Result, history: JobHistory, total: Change) -> str:
    """Says that the growth came in steps, if those make up most of it, and else that it crept up."""
    later = history.points[history.points.index(history.since) + 1 :] if history.since else ()
    later_runs = {point.run for point in later}
    steps = [step for step in history.steps if step.at.run in later_runs]
    in_steps = sum(change.gain for step in steps for change in step.changes if change.metric == total.metric)
    if 2 * in_steps < total.gain:
        return "; ".join([f"it crept up over {plural(len(later) + 1, 'run')}", *causes.places_that_grew(result)])
    return f"in {_steps_clause(steps)}"


def _growth_sentence(result: Result, history: JobHistory) -> str:
    total = _clearest_total([change for change in result.changes if change.grew])
    moved = _moved(total)
    if history.max_growth:
        moved += f", over the {history.max_growth} allowed"
    return f"{moved}; {_how_it_came(result, history, total)}"


def _no_growth_sentence(result: Result, history: JobHistory) -> str:
    clauses = ["no step"]
    if history.steps:
        clauses = [_moved(_clearest_total(result.changes)), _steps_clause(history.steps)]
    if result.has(Code.PARTLY_COMPARED):
        clauses.append("not all could be compared")
    return "; ".join(clauses)


def has_grown(result: Result) -> bool:
    """Says whether the verdict is that a total grew, whether or not that fails a gate."""
    if summary.errors(result):
        return summary.has_error(result, Code.GROWTH)
    return any(change.grew and change.scope == "total" for change in result.changes)


def trend_verdict(result: Result) -> Verdict:
    """Returns the verdict on a job's history."""
    history, errors = history_of(result), summary.errors(result)
    if has_grown(result):
        return Verdict("GREW", "bad" if errors else "unsure", _growth_sentence(result, history))
    if errors:
        return Verdict("NOT CHECKED", "bad", plain(errors[0].message).removesuffix("."))
    if not result.changes:
        return Verdict("NO TREND", "unsure", "fewer than two of its runs can be compared")
    if was_not_compared(result):
        return Verdict("NOT CHECKED", "unsure", "its latest figures do not show whether it grew")
    word = f"WITHIN {history.max_growth}" if history.max_growth else "NO GROWTH"
    doubtful = any(finding.severity == "warning" for finding in result.findings)
    return Verdict(word, "unsure" if doubtful else "good", _no_growth_sentence(result, history))


def span_of(history: JobHistory) -> str:
    """Says which runs there are, and from which the growth is counted."""
    if not history.points:
        return ""
    text = f"{plural(len(history.points), 'run')}, {run_in_words(history.points[0])}"
    if len(history.points) > 1:
        text += f" to {run_in_words(history.points[-1])}"
    if failed := sum(not point.figures for point in history.points):
        text += f"; {failed:,} without figures"
    if history.since and history.since.accepted and history.since != history.points[0]:
        text += f". Growth counts from {run_in_words(history.since)}, which was accepted"
    return f"{text}."


def remarks(result: Result) -> list[Finding]:
    """Returns the warnings and errors that the verdict does not tell already."""
    told: set[str] = {Code.GROWTH, Code.NO_BASELINE}
    if not summary.has_error(result, Code.GROWTH):
        told.update(finding.code for finding in summary.errors(result)[:1])
    return [finding for finding in result.findings if finding.severity != "info" and finding.code not in told]
