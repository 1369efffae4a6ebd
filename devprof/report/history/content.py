"""What every report of a history says of one job: its verdict, the trend of each figure, and its steps."""

from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.model import Change, Code, Finding, HistoryPoint, HistoryStep, JobHistory, Result, Run
from devprof.model.metrics import METRICS, PEAK_HEAP, PEAK_RSS, PREDICTED_RSS
from devprof.report.content import causes, summary
from devprof.report.content.cells import BLANK, Cell, Columns, Table, amount, count, tabulate, words
from devprof.report.content.phrases import place
from devprof.report.content.tables import CHANGE_COLUMNS
from devprof.report.content.verdict import Verdict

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


class FigureSeries(NamedTuple):
    """One figure in each run of a history. A chart of it reaches from `floor` to `ceiling`."""

    name: str
    values: list[int | None]
    first: int
    last: int
    floor: float
    ceiling: float

    def height(self, value: int) -> float:
        """From 0 to 1."""
        return (value - self.floor) / (self.ceiling - self.floor)


def history_of(result: Result) -> JobHistory:
    return result.history or JobHistory(points=())


def figures_by_key(point: HistoryPoint) -> dict[str, int]:
    return {figure.name: figure.bytes for figure in point.figures}


def series_of(history: JobHistory) -> list[FigureSeries]:
    """Returns a series for each figure that is known. The predicted RSS only stands in for a measured one."""
    found, points = {}, list(map(figures_by_key, history.points))
    for metric in FOLLOWED:
        values = [figures.get(metric.key) for figures in points]
        if known := [value for value in values if value is not None]:
            low, high = min(known), max(known)
            ceiling = max(high, low + max(1, metric.chart_span * high))
            found[metric] = FigureSeries(metric.label, values, known[0], known[-1], low, ceiling)
    if PEAK_RSS in found:
        found.pop(PREDICTED_RSS, None)
    return list(found.values())


def share(old: int, new: int) -> str:
    """The change from `old` to `new` in percent, or nothing if there is none to give."""
    if old == new or not old:
        return ""
    percent = 100 * (new - old) / old
    return f"{percent:+.2f}%" if abs(percent) < 1 else f"{percent:+.1f}%"


def date_of(point: HistoryPoint) -> str:
    """In UTC, to the minute."""
    return summary.plain((point.started or "")[:16].replace("T", " "))


def commit_of(point: HistoryPoint) -> str:
    if point.commit is None:
        return ""
    return summary.plain(point.commit[:_COMMIT_DIGITS]) + ("-dirty" if point.uncommitted else "")


def name_of(point: HistoryPoint) -> str:
    """What the user calls a run: its label, or else its folder."""
    return summary.plain(point.label or point.run.rstrip("/").rpartition("/")[2] or point.run, 60)


def described(point: HistoryPoint) -> str:
    """As in `v1.4 (2026-03-02 02:00, 5d41402abc)`."""
    details = ", ".join(filter(None, (date_of(point), commit_of(point))))
    return f"{name_of(point)} ({details})" if details else name_of(point)


def telling_total(changes: tuple[Change, ...]) -> Change:
    """The most exact of the totals that moved by at least half as much as any."""
    totals = [change for change in changes if change.scope == "total"]
    most = max(abs(change.gain) for change in totals)
    large = [change for change in totals if 2 * abs(change.gain) >= most]
    return min(large, key=lambda change: (*_LEAST_NOISY_FIRST, change.metric).index(change.metric))


def step_bytes(step: HistoryStep) -> int:
    return telling_total(step.changes).gain


def cause_of(step: HistoryStep) -> str:
    """The buffers and sites that moved as the step did, or else the ledger's rows; and what else changed with it."""
    alike = [change for change in step.changes if change.gain * step_bytes(step) > 0]
    places = [change for change in alike if change.scope in ("buffer", "site")]
    culprits = places or [change for change in alike if change.scope == "ledger"]
    clauses = [
        f"{place(change.name, change.source)} {size(change.gain, signed=True)}" for change in culprits[:_MOST_CULPRITS]
    ]
    if step.conditions:
        clauses.append(f"also changed: {summary.plain(listing(list(step.conditions)))}")
    return "; ".join(clauses) or "no one buffer or site"


def steps_of(history: JobHistory) -> list[Step]:
    return [Step(step.at, telling_total(step.changes), cause_of(step)) for step in history.steps]


def _moved(change: Change) -> str:
    sizes = f"{summary.plain(change.name)} went from {size(change.old_bytes)} to {size(change.new_bytes)}"
    percent = share(change.old_bytes, change.new_bytes)
    return f"{sizes} ({percent})" if percent else sizes


def _steps_clause(steps: Sequence[HistoryStep]) -> str:
    """Names the largest rise, if there is one."""
    largest = max(steps, key=lambda step: (step_bytes(step) > 0, abs(step_bytes(step))))
    which = "one step," if len(steps) == 1 else f"{len(steps):,} steps, such as that"
    return f"{which} on {described(largest.at)}: {cause_of(largest)}"


def _how_it_came(result: Result, history: JobHistory, total: Change) -> str:
    """In steps, if they make up most of the growth, and else by creep."""
    later = history.points[history.points.index(history.since) + 1 :] if history.since else ()
    steps = [step for step in history.steps if step.at in later]
    in_steps = sum(change.gain for step in steps for change in step.changes if change.metric == total.metric)
    if 2 * in_steps < total.gain:
        return "; ".join([f"it crept up over {plural(len(later) + 1, 'run')}", *causes.places_that_grew(result)])
    return f"in {_steps_clause(steps)}"


def _growth_sentence(result: Result, history: JobHistory) -> str:
    total = telling_total(tuple(change for change in result.changes if change.grew))
    moved = _moved(total)
    if history.max_growth:
        moved += f", over the {history.max_growth} allowed"
    return f"{moved}; {_how_it_came(result, history, total)}"


def _calm_sentence(result: Result, history: JobHistory) -> str:
    clauses = []
    if history.steps:
        clauses.append(_moved(telling_total(result.changes)))
        clauses.append(_steps_clause(history.steps))
    else:
        clauses.append("no step")
    if result.has(Code.PARTLY_COMPARED):
        clauses.append("not all could be compared")
    return "; ".join(clauses)


def trend_verdict(result: Result) -> Verdict:
    history = history_of(result)
    grew = any(change.grew and change.scope == "total" for change in result.changes)
    if summary.has_error(result, Code.GROWTH):
        return Verdict("GREW", "bad", _growth_sentence(result, history))
    if errors := summary.errors(result):
        return Verdict("NOT CHECKED", "bad", summary.plain(errors[0].message).removesuffix("."))
    if not result.changes:
        return Verdict("NO TREND", "unsure", "fewer than two of its runs can be compared")
    if grew:
        return Verdict("GREW", "unsure", _growth_sentence(result, history))
    word = f"WITHIN {history.max_growth}" if history.max_growth else "NO GROWTH"
    doubtful = any(finding.severity == "warning" for finding in result.findings)
    return Verdict(word, "unsure" if doubtful else "good", _calm_sentence(result, history))


def span_of(history: JobHistory) -> str:
    """Which runs there are, and from which the growth is counted."""
    if not history.points:
        return ""
    text = f"{plural(len(history.points), 'run')}, {described(history.points[0])}"
    if len(history.points) > 1:
        text += f" to {described(history.points[-1])}"
    if failed := sum(not point.figures for point in history.points):
        text += f"; {failed:,} without figures"
    if history.since and history.since.accepted and history.since != history.points[0]:
        text += f". Growth counts from {described(history.since)}, which was accepted"
    return f"{text}."


TREND_COLUMNS: Columns[FigureSeries] = {
    "figure": lambda series: words(series.name),
    "first": lambda series: amount(series.first),
    "last": lambda series: amount(series.last),
    "change": lambda series: amount(series.last - series.first, signed=True),
    "share": lambda series: _share_cell(series.first, series.last),
}


def _share_cell(old: int, new: int) -> Cell:
    text = share(old, new)
    return Cell(text, (new - old) / old) if text else BLANK


def steps_table(history: JobHistory, most: int | None = None) -> Table:
    """The `most` largest, in the order in which they came."""
    largest = {id(step) for step in sorted(history.steps, key=lambda step: -abs(step_bytes(step)))[:most]}
    shown = [step for step in history.steps if id(step) in largest]
    columns: Columns[HistoryStep] = {
        "date": lambda step: words(date_of(step.at)),
        "run": lambda step: words(name_of(step.at)),
        "commit": lambda step: words(commit_of(step.at)),
        "step": lambda step: amount(step_bytes(step), signed=True),
        "of": lambda step: words(telling_total(step.changes).name),
        "behind it": lambda step: words(cause_of(step)),
    }
    left_out = len(history.steps) - len(shown)
    note = f"And {left_out:,} more, none larger, which HTML, CSV and JSON have." if left_out else ""
    return tabulate("Steps", shown, columns, note=note)._replace(has_prose=True)


def remarks(result: Result) -> list[Finding]:
    """The warnings and errors that the verdict does not tell already."""
    told: set[str] = {Code.GROWTH, Code.NO_BASELINE}
    if not summary.has_error(result, Code.GROWTH):
        told.update(finding.code for finding in summary.errors(result)[:1])
    return [finding for finding in result.findings if finding.severity != "info" and finding.code not in told]


def job_name(result: Result) -> str:
    return summary.title(result) + (" (emulated)" if summary.is_emulated(result) else "")


def jobs_table(run: Run) -> Table:
    """One row for each job."""
    columns: Columns[Result] = {
        "verdict": lambda result: words(trend_verdict(result).word),
        "steps": lambda result: count(len(history_of(result).steps)),
        "job": lambda result: words(job_name(result)),
    }
    return tabulate("All jobs", run.results, CHANGE_COLUMNS | columns)
