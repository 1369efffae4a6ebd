"""Allows for what a language model takes beyond its run, once a prompt fills its context."""

from msgspec.structs import replace

from devprof.analysis.fit.judgement import Judgement
from devprof.base.units import MIB, size
from devprof.model import Code, Finding, Result
from devprof.model.verdicts import Figure, Verdict, judge

_WORTH_A_WORD = 4 * MIB


def _more_bytes(result: Result) -> int:
    return result.estimate.long_prompt_bytes if result.estimate else 0


def _clause(result: Result) -> str:
    return f"prompt that fills the context may take {size(_more_bytes(result))} more"


def allowing_for_long_prompt(judgement: Judgement, need: Figure, result: Result) -> Judgement:
    """Takes back a pass on resident memory if a longer prompt could use up what is left."""
    fit, more = judgement.fit, _more_bytes(result)
    if judgement.verdict is not Verdict.PASS or not more or fit.margin_bytes is None or need.value is None:
        return judgement
    if judge(Figure.exact(more + need.most - need.value), fit.margin_bytes) is Verdict.PASS:
        return judgement
    message = (
        f"{size(fit.margin_bytes)} is left of {fit.limit}, but a {_clause(result)}. Measure that with --set prompt=N, "
        "where N is the context, or choose a smaller context or ubatch."
    )
    unknown = Judgement(Verdict.UNKNOWN, replace(fit, verdict=Verdict.UNKNOWN.in_fit))
    if fit.limit_kind == "budget":
        return unknown.with_finding(Code.BUDGET_UNCHECKED, message, more)
    return unknown.as_tight(message)


def long_prompt_findings(result: Result) -> list[Finding]:
    """Returns a finding on what a longer prompt adds, if that is much."""
    if _more_bytes(result) < _WORTH_A_WORD:
        return []
    message = f"The figures are for a short prompt. A {_clause(result)}, which the verdict allows for."
    return [Finding.of(Code.LONG_PROMPT, message, bytes=_more_bytes(result))]
