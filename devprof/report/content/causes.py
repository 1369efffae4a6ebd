"""The clauses of a verdict that say who is to blame: what grew, what keeps growing, and who took the memory."""

import signal

from devprof.base.text import listing
from devprof.base.units import size
from devprof.model import Change, Code, Execution, Result, SteadyGrowth
from devprof.model.metrics import DEFAULT
from devprof.report.content.owners import largest_owners, owner_in_words
from devprof.report.content.phrases import file_and_line, place, rate, time_span
from devprof.report.document.prose import plain

_MOST_CULPRITS = 2
_MEASURES = {
    "heap": "the heap",
    "anonymous": "anonymous memory",
    "total": "total memory",
    "addresses": "address space",
    None: "memory",
}
# The scopes of the changes that say where growth lies.
PLACES = ("site", "buffer", "outside-rss", "system")


def _grew(change: Change) -> str:
    clause = f"{plain(change.name, 80)} grew {size(change.gain)}"
    if change.source:
        clause += f", {file_and_line(change.source)}"
    return clause


def _grown(result: Result, *scopes: str) -> list[Change]:
    changes = [change for change in result.changes if change.grew and change.scope in scopes]
    return sorted(changes, key=lambda change: change.gain, reverse=True)


def places_that_grew(result: Result) -> list[str]:
    """Returns a clause for each of the sites, buffers and parts outside RSS that grew most since the baseline."""
    return [_grew(change) for change in _grown(result, *PLACES)[:_MOST_CULPRITS]]


def went_from_to(change: Change) -> str:
    return f"{plain(change.name)} went from {size(change.old_bytes)} to {size(change.new_bytes)}"


def what_grew(result: Result) -> list[str]:
    """Returns clauses on where a failed growth gate's growth lies, and then on the figure that grew."""
    clauses = places_that_grew(result) or [_grew(change) for change in _grown(result, "ledger")[:1]]
    for total in sorted(_grown(result, "total"), key=lambda change: change.metric != DEFAULT.key)[:1]:
        clauses.append(went_from_to(total))
    return clauses


def rate_and_site(growth: SteadyGrowth) -> str:
    """Says how fast memory grows, and at which site."""
    clause = f"{_MEASURES[growth.measure]} grows"
    if growth.bytes_per_second is not None:
        clause += f" {rate(growth.bytes_per_second)}"
    if site := next((growing.site for growing in growth.sites if growing.site.function), None):
        where = "at" if len(growth.sites) == 1 else "most at"
        clause += f", {where} {place(site.function or '', site.source)}"
    return clause


def steady_growth(growth: SteadyGrowth) -> list[str]:
    """Returns clauses on how fast memory grows and where, and when it will run out."""
    clause = rate_and_site(growth)
    if growth.seconds_until_full is None:
        return [clause]
    limit = plain(growth.limit or "the limit")
    if growth.seconds_until_full <= 0:
        return [clause, f"it has used up {limit}"]
    return [clause, f"it will use up {limit} in {time_span(growth.seconds_until_full)}"]


def growth_remarks(growth: SteadyGrowth | None) -> list[str]:
    """Returns the clauses on growth that a verdict on something else ends with."""
    if growth is None:
        return []
    if growth.verdict == "grows":
        return steady_growth(growth)
    watched = time_span(growth.to_seconds - growth.from_seconds)
    if growth.verdict == "inconclusive":
        return [f"{watched} did not show whether it grows"]
    if growth.detectable_bytes_per_second:
        return [f"no growth in {watched} ({rate(growth.detectable_bytes_per_second)} would have shown)"]
    return [f"no growth in {watched}"]


def who_took_the_memory(result: Result) -> list[str]:
    """Returns a clause on the largest measured owner, the victim that a kernel's report names, or a driver."""
    if result.job is None and result.processes:
        victim = result.processes[0]
        at = "" if victim.peak_rss_bytes is None else f" at {size(victim.peak_rss_bytes)}"
        return [f"{plain(victim.command, 80)} was killed{at}"]
    if result.has(Code.OUT_OF_CMA):
        held = result.job and result.job.cma_bytes
        return [f"CMA ran out, with {size(held)} of it held for the job" if held else "CMA ran out"]
    if result.has(Code.DRIVER_REFUSED):
        return ["A driver refused it memory"]
    ranking = largest_owners(result)
    if ranking is None or ranking.largest is None or ranking.basis == "predicted":
        return []
    owner = ranking.largest
    name, held = owner_in_words(owner), ranking.size_of(owner)
    if ranking.is_ranked_by_request(owner):
        return [f"{name} had asked for {size(owner.requested_bytes)}"]
    if ranking.asked_for_more(owner):
        return [f"{name} held {size(held)} of the {size(owner.requested_bytes)} that it asked for"]
    return [f"{name} held {size(held)}"]


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def how_it_ended(status: str, run: Execution | None) -> list[str]:
    """Returns a clause on how a program that timed out or crashed came to its end."""
    if run is None:
        return []
    after = "" if run.seconds is None else f" after {time_span(run.seconds)}"
    if status == "timeout":
        return [f"still running{after}"]
    if run.signal:
        return [f"{_signal_name(run.signal)}{after}"]
    if run.exit_status:
        return [f"exit status {run.exit_status}{after}"]
    return []


def overrun_buffers(result: Result) -> str | None:
    """Names the buffers whose overrun the guard pages of --deep have caught."""
    names = [name for finding in result.findings if finding.code == Code.OVERRUN for name in finding.buffers]
    return f"it overruns {plain(listing(list(dict.fromkeys(names)), 3))}" if names else None
