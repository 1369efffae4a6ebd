"""The steps from each stored format to the next. No other code knows how old a result is.

A step that changes the shape of a file works on plain JSON, since the classes know only the newest shape.
"""

from msgspec.structs import replace

from devprof.analysis.ledger.ranking import with_owners_from_figures
from devprof.base.documents import JsonObject
from devprof.model import Change, Code, HistoryPoint, JobHistory, LedgerRow, Result, RowId, Rss, Run, Share, Site, rows
from devprof.model.memory import first_process
from devprof.model.metrics import METRICS

_SITES_OF_FORMAT_1 = 12
_ROWS_BY_START = {"static ": RowId.STATIC_OBJECT, "mapped file ": RowId.MAPPED_FILE}
_METRICS_BY_LABEL = {metric.label: metric.key for metric in METRICS}


def manifest_to_format_2(manifest: JsonObject) -> JsonObject:
    """Migrates run.json from format 1 to 2. A budget was on RSS, and the file did not say so.

    The bundled example has moved too, which `load_manifest` follows anyway.
    """
    for job in manifest["jobs"]:
        if job["request"].get("budget") is not None:
            job["request"].setdefault("budget_on", "rss")
    return manifest


def mark_fingerprint_of_format_1(fingerprint: JsonObject) -> JsonObject:
    """Migrates a checkpoint from format 1 to 2. Its hashes cannot be converted, so it is compared in its own way."""
    return fingerprint | {"source": None, "from_format_1": True}


def _row_id(name: str, group: str) -> RowId:
    by_start = (row for start, row in _ROWS_BY_START.items() if name.startswith(start))
    unnamed = RowId.LIBRARY if group == "libraries" else RowId.OTHER
    return next(by_start, rows.BY_LABEL.get(name, unnamed))


def _with_former_table(rss: Rss) -> Rss:
    """Gives the hooks' row the part of an unexplained peak that was theirs.

    The first release doubled its table by copying it. For that moment, which only the kernel's own peak saw, it also
    held the former one, of half the size.
    """
    hooks, unexplained = rss.row(RowId.HOOKS), rss.row(RowId.UNEXPLAINED)
    if hooks is None or unexplained is None or unexplained.bytes <= 0:
        return rss
    table = min(unexplained.bytes, hooks.bytes // 2)
    anonymous = max(0, min(table, unexplained.anonymous_bytes))

    def moved(row: LedgerRow) -> LedgerRow:
        sign = (row is hooks) - (row is unexplained)
        return replace(
            row,
            bytes=row.bytes + sign * table,
            private_bytes=row.private_bytes + sign * table,
            anonymous_bytes=row.anonymous_bytes + sign * anonymous,
            file_bytes=row.file_bytes + sign * (table - anonymous),
        )

    return replace(rss, ledger=tuple(map(moved, rss.ledger)))


def _with_swap(result: Result) -> Result:
    """Fills in the first process's swap, which format 1 gave only in a finding."""
    if result.rss is None or not result.rss.ledger:
        return result
    swap = sum(finding.bytes or 0 for finding in result.findings if finding.code == Code.SWAPPED)
    return replace(result, rss=replace(result.rss, swap_bytes=swap))


def _with_unlisted_sites(result: Result) -> Result:
    """Ends a list of sites that the first release cut, without saying so, with an entry for the rest."""
    heap = result.heap
    if heap is None or result.stacks_file or len(heap.sites) < _SITES_OF_FORMAT_1 or not heap.sites[-1].function:
        return result
    rest = heap.peak_bytes - sum(site.bytes for site in heap.sites)
    if rest <= 0:
        return result
    unlisted = Site(function=None, source=None, module=None, bytes=rest, blocks=0)
    return replace(result, heap=replace(heap, sites=(*heap.sites, unlisted)))


def _with_job(result: Result) -> Result:
    """Fills in `job` for a result of the first release, which watched one process, or for that of a saved log."""
    if result.job or not (result.heap or result.rss):
        return result
    rss = result.rss and _with_former_table(result.rss)
    return replace(result, rss=rss, job=first_process(rss, result.heap))


def _with_metrics(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    return tuple(
        replace(change, metric=_METRICS_BY_LABEL.get(change.name)) if change.scope == "total" else change
        for change in changes
    )


def _with_figures(point: HistoryPoint) -> HistoryPoint:
    values = {metric.key: getattr(point, metric.history_field) for metric in METRICS if metric.history_field}
    return replace(
        point, figures=tuple(Share(name=key, bytes=value) for key, value in values.items() if value is not None)
    )


def _history_to_format_2(history: JobHistory) -> JobHistory:
    steps = tuple(
        replace(step, at=_with_figures(step.at), before=_with_figures(step.before), changes=_with_metrics(step.changes))
        for step in history.steps
    )
    since = history.since and _with_figures(history.since)
    return replace(history, points=tuple(map(_with_figures, history.points)), steps=steps, since=since)


def _with_ids(result: Result) -> Result:
    """Gives an id to each thing that format 1 knew only by its label."""
    rss, estimate, fit, error = result.rss, result.estimate, result.fit, result.error
    if rss:
        rss = replace(rss, ledger=tuple(replace(row, id=_row_id(row.name, row.group)) for row in rss.ledger))
    if estimate:
        parts = tuple(replace(part, id=rows.BY_LABEL.get(part.name)) for part in estimate.rss_parts)
        estimate = replace(estimate, rss_parts=parts)
    if fit and fit.limit == "the budget":
        fit = replace(fit, limit_kind="budget")
    if error:
        said = f"{error.message} {error.hint}".strip()
        error = replace(error, code=next((each.code for each in result.findings if each.message == said), None))
    return replace(
        result,
        rss=rss,
        estimate=estimate,
        fit=fit,
        error=error,
        changes=_with_metrics(result.changes),
        history=result.history and _history_to_format_2(result.history),
    )


def result_to_format_2(result: Result) -> Result:
    """Migrates a result from format 1 to 2, which has ids, and a `job` and `owners` wherever it has figures."""
    for step in (_with_ids, _with_swap, _with_unlisted_sites, _with_job):
        result = step(result)
    return result if result.owners else with_owners_from_figures(result)


def run_to_format_2(run: Run) -> Run:
    """Migrates each result of a run from format 1 to 2."""
    return replace(run, results=tuple(map(result_to_format_2, run.results)), format=2)
