"""The verdict of a result, and its four figures."""

from typing import Literal, NamedTuple

from devprof.base.text import one_line
from devprof.base.units import plural, size
from devprof.model import Finding, Leak, LedgerRow, Result

Tone = Literal["good", "bad", "unsure"]


class Verdict(NamedTuple):
    word: str
    tone: Tone
    sentence: str


class Figure(NamedTuple):
    name: str
    bytes: int | None
    witness: str


def plain(text: object, limit: int = 2000) -> str:
    """Text from a user or a board, as one line that nothing which displays it will act on."""
    return one_line(str(text), limit)


def title(result: Result) -> str:
    threads = f", {plural(result.threads, 'thread')}" if result.threads and result.program else ""
    return plain(" on ".join(filter(None, (result.program, result.target))) + threads)


def errors(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.severity == "error"]


def ledger_rows(result: Result) -> tuple[LedgerRow, ...]:
    if result.rss is None:
        return ()
    return result.rss.ledger


def totals(result: Result) -> dict[str, int]:
    """The known totals in bytes, under the names by which other programs follow them."""
    found: dict[str, int | None] = {}
    if result.announced:
        found["announced"] = result.announced.bytes
    if result.estimate:
        found["estimated"] = result.estimate.persistent_bytes
        found["predicted-rss"] = result.estimate.rss_bytes
    if result.heap:
        found["peak-heap"] = result.heap.peak_bytes
    if result.rss:
        found["peak-rss"] = result.rss.peak_bytes
    if result.fit:
        found["margin"] = result.fit.margin_bytes
    if result.leak:
        found["leak-per-run"] = result.leak.bytes_per_run
    return {name: value for name, value in found.items() if value is not None}


def is_emulated(result: Result) -> bool:
    return result.board is not None and result.board.emulation is not None


def emulation_notice(result: Result) -> str | None:
    emulation = result.board.emulation if result.board else None
    if emulation == "user":
        return "Emulated by qemu-user: the heap is exact, RSS is not measured, and times are not a board's."
    return (
        "Emulated board: memory is counted by a real kernel under QEMU, and times are not a board's."
        if emulation
        else None
    )


def _leak_verdict(leak: Leak) -> Verdict:
    outside = f"{size(leak.bytes_per_run, signed=True)} a run over {plural(leak.runs, 'run')}"
    if leak.in_process:
        totals: dict[str, float] = {}
        for growth in leak.in_process:
            totals[growth.work] = totals.get(growth.work, 0) + growth.bytes_each
        inside = " and ".join(f"{total:,.0f} B with each {work}" for work, total in totals.items())
        return Verdict("LEAK", "bad", f"the heap grows by {inside}; outside the process, {outside}")
    if leak.verdict == "no-leak":
        return Verdict("NO LEAK", "good", f"{outside}; a leak of {size(leak.detectable_bytes)} a run would have shown")
    return Verdict("LEAK", "bad", outside) if leak.verdict == "leak" else Verdict("INCONCLUSIVE", "unsure", outside)


def _fit_sentence(result: Result) -> str:
    fit = result.fit
    if fit is None or fit.needed_bytes is None:
        return f"peak heap {size(result.heap.peak_bytes)}" if result.heap else ""
    needs = f"{'peak' if fit.basis == 'measured' else 'predicted peak'} RSS {size(fit.needed_bytes)}"
    if fit.margin_bytes is None:
        return needs
    margin = f"{size(fit.margin_bytes)} to spare" if fit.margin_bytes >= 0 else f"{size(-fit.margin_bytes)} too much"
    return f"{needs}, {margin} ({fit.limit} is {size(fit.available_bytes)})"


def verdict(result: Result) -> Verdict:
    errors = [finding.code for finding in result.findings if finding.severity == "error"]
    if result.error or result.status not in ("ok", "failed"):
        stage = f"at the {result.error.stage} stage" if result.error else ""
        return Verdict(result.status.replace("-", " ").upper(), "bad", stage)
    if result.leak and (result.leak.verdict == "leak" or not errors):
        return _leak_verdict(result.leak)
    if comparison := result.comparison:
        at = f"first at {plain(comparison.first_difference)}" if comparison.first_difference else ""
        agree = f"all {plural(len(comparison.layers), 'layer')} agree" if comparison.verdict == "same" else at
        return Verdict(comparison.verdict.upper(), "bad" if errors else "good", agree)
    if errors:
        word = plain(errors[0]).replace("-", " ").upper()
        return Verdict(word if errors[0] == "over-budget" else f"FAILED: {word}", "bad", _fit_sentence(result))
    if result.fit and result.fit.verdict != "unknown":
        fits, hedge = result.fit.verdict == "fits", result.fit.basis == "predicted"
        word = ("SHOULD FIT" if hedge else "FITS") if fits else ("WILL NOT FIT" if hedge else "DOES NOT FIT")
        return Verdict(word, "good" if fits else "bad", _fit_sentence(result))
    if result.fit:
        return Verdict("MEASURED" if result.heap or result.rss else "FIT UNKNOWN", "unsure", _fit_sentence(result))
    return Verdict(
        "NO GROWTH" if result.changes else "OK",
        "good",
        "within the allowance" if result.changes else _fit_sentence(result),
    )


def figures(result: Result) -> list[Figure]:
    """Empty for a result that is not about one run's memory."""
    announced, estimate, heap, rss = result.announced, result.estimate, result.heap, result.rss
    if not (announced or estimate or heap or rss):
        return []
    if estimate and not (result.run or announced or heap):
        lower = (
            f"at least {size(estimate.resolved_bytes)}; some are unresolved"
            if estimate.persistent_bytes is None
            else "alive when init() returns"
        )
        basis = (
            "the target's measured baseline"
            if estimate.baseline == "measured"
            else "a default baseline (`targets check` measures it)"
        )
        return [
            Figure("buffers", estimate.persistent_bytes, lower),
            Figure("peak RSS", estimate.rss_bytes, f"predicted, from {basis}"),
        ]
    who = "the hooks" if announced and announced.origin == "hooks" else "the program"
    predicted = f"; predicted RSS {size(estimate.rss_bytes)}" if estimate and estimate.rss_bytes else ""
    return [
        Figure(
            "announced",
            announced.bytes if announced else None,
            f"by {who}, before init()" if announced else "nothing was announced",
        ),
        Figure(
            "estimated",
            estimate.persistent_bytes if estimate else None,
            f"buffers, by the host{predicted}" if estimate else "no estimate was given",
        ),
        Figure(
            "allocated",
            heap.peak_bytes if heap else None,
            ("peak heap, by the hooks" + " until the run broke off" * (not heap.complete)) if heap else "not measured",
        ),
        Figure(
            "resident",
            rss.peak_bytes if rss else None,
            f"peak RSS, by the kernel ({plain(rss.source)})" if rss else "not measured",
        ),
    ]
