"""The verdict with which a report leads."""

from typing import Literal, NamedTuple

from devprof.base.units import plural, size
from devprof.model import Comparison, Fit, Leak, Result
from devprof.report import summary
from devprof.report.summary import plain

Tone = Literal["good", "bad", "unsure"]


class Verdict(NamedTuple):
    """A result in a word or two. `sentence` backs it up, and may be empty."""

    word: str
    tone: Tone
    sentence: str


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


def _fit_sentence(result: Result) -> str:
    fit = result.fit
    if fit is None or fit.needed_bytes is None:
        return f"peak heap {size(result.heap.peak_bytes)}" if result.heap else ""
    needs = f"peak RSS {size(fit.needed_bytes)}"
    if fit.basis == "predicted":
        needs = f"predicted {needs}"
    if fit.margin_bytes is None:
        return needs
    limit = f"{fit.limit} is {size(fit.available_bytes)}"
    if fit.margin_bytes < 0:
        return f"{needs}, {size(-fit.margin_bytes)} too much ({limit})"
    return f"{needs}, {size(fit.margin_bytes)} to spare ({limit})"


def _fit_verdict(result: Result, fit: Fit) -> Verdict:
    sentence = _fit_sentence(result)
    match fit.verdict, fit.basis:
        case "fits", "measured":
            return Verdict("FITS", "good", sentence)
        case "fits", "predicted":
            return Verdict("SHOULD FIT", "good", sentence)
        case "does-not-fit", "measured":
            return Verdict("DOES NOT FIT", "bad", sentence)
        case "does-not-fit", "predicted":
            return Verdict("WILL NOT FIT", "bad", sentence)
    if result.heap or result.rss:
        return Verdict("MEASURED", "unsure", sentence)
    return Verdict("FIT UNKNOWN", "unsure", sentence)


def _failed_check_verdict(result: Result, code: str) -> Verdict:
    word = _capitals(code)
    if code != "over-budget":
        word = f"FAILED: {word}"
    return Verdict(word, "bad", _fit_sentence(result))


def verdict_of(result: Result) -> Verdict:
    """The gravest thing that there is to say of a result."""
    if result.error:
        return Verdict(_capitals(result.status), "bad", f"at the {result.error.stage} stage")
    if result.status not in ("ok", "failed"):
        return Verdict(_capitals(result.status), "bad", "")
    errors = summary.errors(result)
    if result.leak and (result.leak.verdict == "leak" or not errors):
        inside_tested = all(finding.code != "in-process-not-tested" for finding in result.findings)
        return _leak_verdict(result.leak, inside_tested=inside_tested)
    if result.comparison:
        return _comparison_verdict(result.comparison, failed=bool(errors))
    if errors:
        return _failed_check_verdict(result, errors[0].code)
    if result.fit:
        return _fit_verdict(result, result.fit)
    if result.changes:
        return Verdict("NO GROWTH", "good", "within the allowance")
    return Verdict("OK", "good", _fit_sentence(result))
