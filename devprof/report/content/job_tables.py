"""The tables of the whole job: its total, its processes, what it needs of the kernel, and the runs under a limit."""

from devprof.base.units import size
from devprof.model import Fit, JobMemory, Minimum, Process, Result, Share, Trial
from devprof.model.memory import Limit
from devprof.report.content import summary
from devprof.report.content.tabulation import Columns, tabulate, with_total
from devprof.report.content.total import differs_from_rss, steps_to_total
from devprof.report.document.prose import plain
from devprof.report.document.tables import Cell, Table, amount, seconds, words

_OUTCOMES = {
    "ok": "ended rightly",
    "killed": "the kernel killed a process",
    "failed": "ended otherwise than without a limit",
    "thrashed": "thrashed: it kept reading the same pages of files",
}
_SHARE_COLUMNS: Columns[Share] = {"size": lambda share: amount(share.bytes), "what": lambda share: words(share.name)}


def _from_rss_to_total(result: Result, job: JobMemory) -> Table:
    """Returns the parts of the total, which add up to it. It is a detail while the total is nearly RSS."""
    rows = [Share(name="peak RSS", bytes=job.rss_bytes or 0)]
    if job.swap_bytes:
        rows.append(Share(name="in swap", bytes=job.swap_bytes))
    rows += steps_to_total(result)
    note = ""
    if bounds := job.total_bounds:
        note = f"The total is between {size(bounds.least_bytes)} and {size(bounds.most_bytes)}: {plain(bounds.reason)}."
    table = tabulate(
        "From RSS to the total", rows, _SHARE_COLUMNS, note=note, detail=not differs_from_rss(result), importance="off"
    )
    return with_total(table, "total" if job.complete else "total, at least", rows, _SHARE_COLUMNS)


def _processes(result: Result) -> Table:
    columns: Columns[Process] = {
        "peak RSS": lambda process: amount(process.peak_rss_bytes),
        "peak heap": lambda process: amount(process.peak_heap_bytes),
        "pid": lambda process: Cell(str(process.pid), process.pid),
        "command": lambda process: words(process.command),
    }
    largest_first = sorted(result.processes, key=lambda process: process.peak_rss_bytes or 0, reverse=True)
    note = "Each is at its own peak, and they may share pages, so these do not add up to the job's peak."
    return tabulate("Processes", largest_first, columns, note=note, importance="spare")


def _reclaim_note(fit: Fit) -> str:
    sentences = []
    if fit.firm_bytes is not None:
        sentences.append(f"{size(fit.firm_bytes)} is unreclaimable: the kernel must keep it, or kill the job.")
    if fit.droppable_bytes:
        sentences.append(f"{size(fit.droppable_bytes)} is pages of files, which it can drop and read again.")
    return " ".join(sentences)


def _needs(fit: Fit) -> Table:
    table = tabulate("What the kernel must find", fit.needs, _SHARE_COLUMNS, note=_reclaim_note(fit))
    return with_total(table, "needed", fit.needs, _SHARE_COLUMNS)


def _gives(fit: Fit) -> Table:
    table = tabulate("What the kernel will give", fit.gives, _SHARE_COLUMNS)
    return with_total(table, "available", fit.gives, _SHARE_COLUMNS)


def _limits(fit: Fit) -> Table:
    columns: Columns[Limit] = {
        "needed": lambda limit: amount(limit.needed_bytes),
        "available": lambda limit: amount(limit.available_bytes),
        "limit": lambda limit: words(limit.name),
    }
    return tabulate("Other limits", fit.limits, columns, detail=True)


def _trials(minimum: Minimum) -> Table:
    columns: Columns[Trial] = {
        "limit": lambda trial: amount(trial.limit_bytes),
        "time": lambda trial: seconds(trial.seconds),
        "outcome": lambda trial: words(_OUTCOMES[trial.outcome]),
    }
    largest_first = sorted(minimum.trials, key=lambda trial: trial.limit_bytes, reverse=True)
    return tabulate("Runs under a memory limit", largest_first, columns, importance="spare")


def job_tables(result: Result) -> list[Table]:
    """Returns the tables of the whole job. The two sides of the margin are a detail unless memory is short."""
    found = []
    if result.job and result.job.total_bytes is not None and result.job.rss_bytes is not None:
        found.append(_from_rss_to_total(result, result.job))
    if summary.has_several_processes(result):
        found.append(_processes(result))
    if result.fit:
        is_on_ram = result.fit.limit_kind in ("board", "budget")
        is_short = is_on_ram and (result.fit.verdict == "does-not-fit" or result.fit.tight)
        found += [
            table._replace(detail=not is_short, importance="off") for table in (_needs(result.fit), _gives(result.fit))
        ]
        found.append(_limits(result.fit))
    if result.minimum:
        found.append(_trials(result.minimum))
    return found
