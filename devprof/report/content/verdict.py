"""The verdict with which a report leads."""

from typing import NamedTuple

from devprof.base.units import plural, size
from devprof.errors import RunInterrupted
from devprof.model import Code, Comparison, Failure, Fit, Largest, Leak, LimitKind, Result, SteadyGrowth
from devprof.model.metrics import DEFAULT, PEAK_HEAP, PEAK_RSS, SWAP
from devprof.report.content import causes, summary
from devprof.report.content.outcome import was_not_compared, watch_in_doubt
from devprof.report.content.shrink import shrink_clauses
from devprof.report.content.system import what_grows, what_is_left
from devprof.report.content.total import default_metric, size_with_doubt
from devprof.report.document.prose import Tone, Verdict, plain

# What a job needs, against a limit that is not on RAM.
_NEEDED_OF: dict[LimitKind, str] = {
    "addresses": " of address space",
    "ulimit": " as ulimit counts it",
    "overcommit": " of committed memory",
    "cma": " of CMA",
}


def _capitals(code: str) -> str:
    return plain(code).replace("-", " ").upper()


def _leak_verdict(leak: Leak, *, inside_tested: bool) -> Verdict:
    outside = f"{size(leak.bytes_per_run, signed=True)} a run over {plural(leak.runs, 'run')}"
    if leak.in_process:
        totals: dict[str, float] = {}
        for growth in leak.in_process:
            totals[growth.work] = totals.get(growth.work, 0) + growth.bytes_each
        inside = " and ".join(f"{total:,.0f} B with each {work}" for work, total in totals.items())
        return Verdict("LEAK", "bad", f"memory grows by {inside}; outside the process, {outside}")
    if leak.verdict == "no-leak":
        sentence = f"{outside}; a leak of {size(leak.detectable_bytes)} a run would have shown"
        if not inside_tested:
            return Verdict("NO LEAK", "unsure", f"{sentence}; growth while it runs was not tested")
        return Verdict("NO LEAK", "good", sentence)
    if leak.verdict == "leak":
        return Verdict("LEAK", "bad", outside)
    return Verdict("INCONCLUSIVE", "unsure", outside)


def _comparison_verdict(comparison: Comparison, *, failed: bool) -> Verdict:
    sentence = ""
    if comparison.verdict == "same":
        sentence = f"all {plural(len(comparison.layers), 'layer')} agree"
    elif comparison.first_difference:
        sentence = f"first at {plain(comparison.first_difference)}"
    tone: Tone = "bad" if failed else "good"
    return Verdict(comparison.verdict.upper(), tone, sentence)


class _LeadingFigure(NamedTuple):
    """A figure with which a sentence may begin, and its clause."""

    bytes: int
    clause: str


def _measured_peak(result: Result) -> _LeadingFigure | None:
    """Returns the figure that a budget is on; else the total, RSS or the heap, whichever is the first known."""
    for metric in (summary.budgeted_metric(result), default_metric(result), PEAK_HEAP):
        if (peak := metric.read(result)) is not None:
            swap = " and swap" if metric is PEAK_RSS and SWAP.read(result) else ""
            return _LeadingFigure(peak, f"{metric.in_words}{swap} {size_with_doubt(metric, result)}")
    return None


def _predicted_peak(result: Result, limit_kind: LimitKind, needed: int) -> _LeadingFigure | None:
    """Returns the prediction that lies behind the `needed` bytes that were held against the limit."""
    if limit_kind == "budget":
        metric, peak = summary.budgeted_metric(result), needed
    elif result.estimate and (predicted := DEFAULT.predict(result.estimate)):
        metric, peak = DEFAULT, predicted.bytes
    else:
        return None
    return _LeadingFigure(peak, f"predicted {metric.in_words} {size(peak)}")


def _size_clauses(result: Result) -> list[str]:
    """Returns the job's peak, and the figure that was held against the limit if that is another."""
    fit, peak = result.fit, _measured_peak(result)
    if fit is None or fit.needed_bytes is None:
        return _peak_clauses(result)
    if fit.basis == "predicted":
        peak = _predicted_peak(result, fit.limit_kind, fit.needed_bytes)
    at_least = "at least " if fit.basis == "measured" and DEFAULT.is_lower_bound(result) else ""
    need = f"needs {at_least}{size(fit.needed_bytes)}{_NEEDED_OF.get(fit.limit_kind, '')}"
    if peak is None:
        return [need]
    is_the_peak = peak.bytes == fit.needed_bytes or (fit.limit_kind == "budget" and _is_budget_in_doubt(result))
    return [peak.clause] if is_the_peak and fit.limit_kind not in _NEEDED_OF else [peak.clause, need]


def _is_budget_in_doubt(result: Result) -> bool:
    """Says whether the budget's figure is shown with its range, which holds whichever end was judged."""
    return summary.budgeted_metric(result).bounds(result) is not None


def _margin_clause(fit: Fit, margin: int) -> str:
    limit = f"{fit.limit} is {size(fit.available_bytes)}"
    if fit.verdict == "unknown" and fit.basis == "measured":
        return f"which does not show whether it fits ({limit})"
    if margin < 0:
        return f"{size(-margin)} too much ({limit})"
    return f"{size(margin)} to spare ({limit})"


def _is_static(result: Result) -> bool:
    if result.build and result.build.runtime == "static":
        return True
    return result.has(Code.LINKED_STATICALLY)


def _fit_remarks(result: Result) -> list[str]:
    clauses, fit = _size_clauses(result), result.fit
    if not clauses:
        return []
    if fit and fit.margin_bytes is not None:
        clauses.append(_margin_clause(fit, fit.margin_bytes))
    remarks = [", ".join(clauses)]
    if fit and fit.tight:
        remarks.append("tight, so another run may end otherwise")
    if result.has(Code.ALLOCATION_REFUSED):
        remarks.append("an allocation was refused")
    if _is_static(result):
        remarks.append("a static link")
    return remarks


def _left_clauses(result: Result) -> list[str]:
    """Returns a clause on what is left, for a view of the whole board."""
    return [what_is_left(result.system)] if result.system and result.is_of_whole_board else []


def _largest_clauses(largest: Largest | None) -> list[str]:
    if largest is None:
        return []
    if not largest.value:
        return [f"no {plain(largest.name)} surely fits, and these figures are for the smallest"]
    limit = ", the most that the model takes" if largest.limited_by == "model" else ""
    return [f"{plain(largest.name)} up to {largest.value:,}{limit}"]


def _fit_sentence(result: Result) -> str:
    leading = _largest_clauses(result.largest) + _left_clauses(result)
    return "; ".join(leading + _fit_remarks(result) + causes.growth_remarks(result.growth))


def _peak_clauses(result: Result) -> list[str]:
    """Returns the measured peak alone, for a verdict beside which room to spare would mislead."""
    peak = _measured_peak(result)
    return [peak.clause] if peak else []


def _growing(result: Result) -> SteadyGrowth | None:
    if result.growth and result.growth.verdict == "grows":
        return result.growth
    return None


def _post_mortem(result: Result) -> list[str]:
    """Returns clauses on a program that did not end well. If it lacked memory, who took that comes first."""
    peak, owner = _peak_clauses(result), causes.who_took_the_memory(result)
    clauses = owner + peak if result.status == "out-of-memory" else peak + owner
    if growth := _growing(result):
        clauses.append(causes.rate_and_site(growth))
    return clauses


def _failure_verdict(result: Result, failure: Failure) -> Verdict:
    word = "INTERRUPTED" if failure.exit_code == RunInterrupted.exit_code else _capitals(result.status)
    return Verdict(word, "bad", "; ".join([f"at the {failure.stage} stage", *_post_mortem(result)]))


def _abnormal_end_verdict(result: Result) -> Verdict:
    word, clauses = _capitals(result.status), _post_mortem(result)
    if overrun := causes.overrun_buffers(result):
        clauses = [overrun]
    if result.status == "out-of-memory":
        return Verdict(word, "bad", "; ".join(clauses), begins_with_a_name=bool(causes.who_took_the_memory(result)))
    return Verdict(word, "bad", "; ".join(causes.how_it_ended(result.status, result.run) + clauses))


def _fit_verdict(result: Result, fit: Fit) -> Verdict:
    sentence = _fit_sentence(result)
    may_grow = result.growth is not None and result.growth.verdict != "no-growth"
    tone_if_it_fits: Tone = "unsure" if fit.tight or may_grow or result.has(Code.ALLOCATION_REFUSED) else "good"
    match fit.verdict, fit.basis:
        case "fits", "measured":
            return Verdict("FITS", tone_if_it_fits, sentence)
        case "fits", "predicted":
            return Verdict("SHOULD FIT", tone_if_it_fits, sentence)
        case "does-not-fit", "measured":
            return Verdict("DOES NOT FIT", "bad", sentence)
        case "does-not-fit", "predicted":
            return Verdict("WILL NOT FIT", "bad", sentence)
    if result.heap or result.rss or PEAK_RSS.read(result):
        return Verdict("MEASURED", "unsure", sentence)
    return Verdict("FIT UNKNOWN", "unsure", sentence)


def _failed_check_verdict(result: Result, code: str) -> Verdict:
    word = _capitals(code)
    if code != Code.OVER_BUDGET:
        word = f"FAILED: {word}"
    if not summary.has_error(result, Code.GROWTH):
        return Verdict(word, "bad", _fit_sentence(result))
    clauses = causes.what_grew(result)
    if summary.has_error(result, Code.OVER_BUDGET):
        clauses += _fit_remarks(result)
    return Verdict(word, "bad", "; ".join(clauses), begins_with_a_name=bool(causes.places_that_grew(result)))


def _within_allowance_verdict(result: Result) -> Verdict:
    """Returns the verdict of a comparison that passed. It is "NO GROWTH" only if no total and no place has grown."""
    totals = [change for change in result.changes if change.scope == "total" and change.gain > 0]
    totals.sort(key=lambda change: (change.metric != DEFAULT.key, -change.gain))
    rises = [causes.went_from_to(change) for change in totals[:1]]
    clauses = [*causes.places_that_grew(result), *rises]
    word = "WITHIN ALLOWANCE" if clauses else "NO GROWTH"
    if result.has(Code.PARTLY_COMPARED):
        return Verdict(
            word, "unsure", "; ".join([*clauses, "not all could be compared"]), begins_with_a_name=bool(clauses)
        )
    return Verdict(
        word, "good", "; ".join(clauses) or "no total is larger than before", begins_with_a_name=bool(clauses)
    )


def _passed_verdict(result: Result) -> Verdict:
    growth, fit = _growing(result), result.fit
    if growth and not (fit and fit.verdict == "does-not-fit"):
        rows = what_grows(result.system)
        clauses = [*rows, *causes.steady_growth(growth), *(_left_clauses(result) or _peak_clauses(result))]
        return Verdict("GROWS", "unsure", "; ".join(clauses), begins_with_a_name=bool(rows))
    if fit:
        return _fit_verdict(result, fit)
    if result.has(Code.ACCEPTED):
        return Verdict("ACCEPTED", "good", "")
    if result.has(Code.GROWTH_ACCEPTED):
        return Verdict("GROWTH ACCEPTED", "unsure", "; ".join(causes.what_grew(result)))
    if was_not_compared(result) and result.board is None:  # `targets check` has a baseline of another kind
        return Verdict("NOT COMPARED", "unsure", "")
    if result.changes:
        return _within_allowance_verdict(result)
    if watch_in_doubt(result):
        return Verdict("INCONCLUSIVE", "unsure", _fit_sentence(result))
    return Verdict("OK", "good", _fit_sentence(result))


def verdict_of(result: Result) -> Verdict:
    """Returns the verdict on a result, which is the gravest thing that there is to say of it."""
    if result.error:
        return _failure_verdict(result, result.error)
    if not result.ran_to_end:
        return _abnormal_end_verdict(result)
    errors = summary.errors(result)
    if result.exit_code and not errors:
        return Verdict("FAILED", "bad", "; ".join(_peak_clauses(result)))
    if result.leak and (result.leak.verdict == "leak" or not errors):
        inside_tested = not result.has(Code.IN_PROCESS_NOT_TESTED)
        return _leak_verdict(result.leak, inside_tested=inside_tested)
    if result.comparison:
        return _comparison_verdict(result.comparison, failed=bool(errors))
    if result.shrink and result.shrink.project is None:
        return Verdict("NOT SHRUNK", "bad", "")
    if result.shrink and not errors:
        return Verdict("SHRUNK", "good", "; ".join(shrink_clauses(result.shrink)))
    if errors:
        return _failed_check_verdict(result, errors[0].code)
    return _passed_verdict(result)


def share_used(result: Result) -> float | None:
    """Returns the share of the limit that the job needs, or None if the verdict is on something else."""
    fit = result.fit
    if fit is None or not fit.needed_bytes or not fit.available_bytes:
        return None
    if result.leak or result.shrink or not result.ran_to_end:
        return None
    if fit.verdict != "does-not-fit" and (_growing(result) or summary.has_error(result, Code.GROWTH)):
        return None
    return fit.needed_bytes / fit.available_bytes


def qualified_word(result: Result) -> str:
    """Returns the verdict's word for a table, with "tight" and "static" if its sentence has them."""
    remarks = []
    if result.fit and result.fit.tight:
        remarks.append("tight")
    if _is_static(result):
        remarks.append("static")
    word = verdict_of(result).word
    return f"{word} ({', '.join(remarks)})" if remarks else word
